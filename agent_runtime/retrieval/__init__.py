"""Embeddings, BM25 and proximity search, for both tools and recall."""
