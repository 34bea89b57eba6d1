"""Builds prompts within a budget: truncation, compaction and recall. Start with `builder.py`."""
