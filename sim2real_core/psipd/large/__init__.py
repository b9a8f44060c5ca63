"""ψ-PD at the paper's scale: FLUX.1-dev and Wan 2.2 on diffusers, which loads only when this is used."""
