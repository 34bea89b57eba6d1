"""Exhaustive search of tool vectors, in faiss."""

import numpy as np
from numpy.typing import NDArray

from agent_runtime.retrieval.embeddings import Floats


class DenseIndex:
    """Searches tool vectors by cosine, after subtracting their mean from each."""

    def __init__(self, vectors: Floats) -> None:
        import faiss

        # Without centring, a vague description lies near the mean, and so near every request.
        centred = vectors - vectors.mean(axis=0)
        faiss.normalize_L2(centred)
        # A scan is bound by memory traffic, so each dimension is kept in one byte.
        self._index = faiss.index_factory(vectors.shape[1], "SQ8", faiss.METRIC_INNER_PRODUCT)
        self._index.train(centred)
        self._index.add(centred)

    def nearest(self, queries: Floats, count: int, allowed: NDArray[np.bool_]) -> NDArray[np.int64]:
        """The `count` best rows for each query. At least that many must be `allowed`."""
        import faiss

        bitmap = np.packbits(allowed, bitorder="little")
        # faiss's type stubs do not know these forms of its constructors.
        only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))  # type: ignore[call-arg, arg-type]
        return np.asarray(self._index.search(queries, count, params=only)[1])

    def scores(self, queries: Floats, rows: NDArray[np.int64]) -> Floats:
        """The cosine of each query with each of `rows`."""
        return np.asarray(queries @ self._index.reconstruct_batch(rows).T)

    def likeness(self, rows: NDArray[np.int64]) -> Floats:
        """The cosines of `rows` with one another."""
        return self.scores(self._index.reconstruct_batch(rows), rows)
