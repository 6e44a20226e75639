"""Training of the network that tbpipe ships for lungs, opacities and pleural fluid. See docs/network.md."""
