"""Speculative decoding: proposes draft tokens for the model to verify in one pass."""
