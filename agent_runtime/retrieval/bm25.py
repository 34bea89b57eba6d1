"""BM25: finds the exact names and rare words that an embedding blurs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import Stemmer  # type: ignore[import-not-found, unused-ignore]

from agent_runtime.retrieval.embeddings import Floats

_K1, _B = 1.2, 0.4
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Chinese, Japanese and Korean have no reliable word breaks, so they match by overlapping pairs.
_TERM = re.compile(rf"(?=([{CJK}]{{2}}))|([^\W_{CJK}]{{2,}})")
# Words such as "please" are rare in tool descriptions, so IDF alone would give them weight.
_STOP_WORDS = """
a about after all also am an and any are as at be been before being both but by can could did do
does each for from had has have he help her here him his how if in into is it its just know let
like ll me might more most my need no not of on or other our please re she should so some such
tell than that the their them then there these they this those to too us ve very want was we were
what when where which while who why will with would you your
"""
STOP = frozenset(_STOP_WORDS.split())


def split_identifiers(text: str) -> str:
    """`getUser_name` becomes `get User name`."""
    return _CAMEL.sub(" ", text).replace("_", " ")


def terms(text: str) -> list[str]:
    text = split_identifiers(unicodedata.normalize("NFKC", text)).casefold()
    words = [pair or word for pair, word in _TERM.findall(text) if word not in STOP]
    return [stem for stem in stems(words) if not stem.isdigit()]


def stems(words: list[str]) -> list[str]:
    stemmer = Stemmer.Stemmer("english", 0)  # Cheap to make, and not safe to share.
    return list(stemmer.stemWords(words))


class BM25Index:
    """An inverted index with each term's BM25 score in each document computed in advance."""

    def __init__(self, documents: Iterable[str]) -> None:
        postings = defaultdict[str, list[int]](list)
        lengths = []
        for row, document in enumerate(documents):
            found = terms(document)
            lengths.append(len(found))
            for term in found:
                postings[term].append(row)
        self._size = len(lengths)
        length_norm = _K1 * (1 - _B + _B * np.array(lengths) / (np.mean(lengths) or 1))
        self._postings = {}
        for term, occurrences in postings.items():
            rows, counts = np.unique(occurrences, return_counts=True)
            idf = np.log((self._size + 1) / (len(rows) + 0.5)) / np.log(self._size + 1)
            self._postings[term] = rows, (idf * counts / (counts + length_norm[rows])).astype("f")

    def scores(self, query: str) -> Floats:
        """Each document's score. A term adds at most 1, however many documents there are."""
        scores = np.zeros(self._size, np.float32)
        for term in dict.fromkeys(terms(query)):
            if term in self._postings:
                rows, weights = self._postings[term]
                np.add.at(scores, rows, weights)
        return scores
