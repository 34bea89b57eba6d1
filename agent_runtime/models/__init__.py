"""Models: prompts in, text and calls out."""
