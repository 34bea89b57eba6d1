"""The layers that architectures share, and the weights that they read."""
