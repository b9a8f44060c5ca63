"""Files and datasets: what each file is, and how to read and write it."""
