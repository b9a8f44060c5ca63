"""FD-DB: frequency-decoupled dual-branch translation. Equation numbers are those of Zang, Hu and Song's paper."""
