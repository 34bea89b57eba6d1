"""The engine's speed, beside llama-server on the same weights. See docs/benchmarks.md."""
