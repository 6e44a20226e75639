"""Training and applying methods from Python, without Snakemake."""
