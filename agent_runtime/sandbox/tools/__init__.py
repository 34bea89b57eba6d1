"""The tools that a sandbox gives the model."""
