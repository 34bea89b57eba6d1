"""Counting, comparing and reshaping text."""

import re
import unicodedata
from collections import Counter
from typing import Literal


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['\u2019-]\w+)*", text)


def _letters(text: str) -> list[str]:
    return [character for character in text.casefold() if character.isalnum()]


def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(_words(text))


def count_characters(text: str) -> int:
    """The length of a text in characters."""
    return len(text)


def count_occurrences(text: str, part: str) -> int:
    """Count how often a letter or phrase appears, ignoring case."""
    if not part:
        raise ValueError("part cannot be empty")
    return text.casefold().count(part.casefold())


def common_words(text: str, count: int = 5) -> dict[str, int]:
    """The most frequent words in a text."""
    return dict(Counter(_words(text.lower())).most_common(count))


def reverse_text(text: str) -> str:
    """Write a text backwards."""
    return text[::-1]


def change_case(text: str, case: Literal["upper", "lower", "title", "snake", "camel"]) -> str:
    """Change the case of a text."""
    if case in ("upper", "lower"):
        return text.upper() if case == "upper" else text.lower()
    if case == "title":
        return re.sub(r"\w[\w'\u2019]*", lambda word: word[0].capitalize(), text)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", text).lower())
    if case == "snake":
        return "_".join(words)
    return "".join(words[:1] + [word.capitalize() for word in words[1:]])


def remove_accents(text: str) -> str:
    """Remove the accents from letters."""
    # Only this block holds accents: other scripts' combining marks are part of the spelling.
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare)


def slugify(text: str) -> str:
    """Turn a title into a URL slug."""
    return "-".join(re.findall(r"[^\W_]+", remove_accents(text).lower()))


def replace_text(text: str, old: str, new: str) -> str:
    """Replace every occurrence of old with new."""
    if not old:
        raise ValueError("old cannot be empty")
    if len(text) + text.count(old) * (len(new) - len(old)) > 1_000_000:
        raise ValueError("the result would be over 1000000 characters")
    return text.replace(old, new)


def is_palindrome(text: str) -> bool:
    """Whether a text reads the same backwards."""
    return _letters(text) == _letters(text)[::-1]


def is_anagram(a: str, b: str) -> bool:
    """Whether two texts are anagrams."""
    return Counter(_letters(a)) == Counter(_letters(b))


def edit_distance(a: str, b: str) -> int:
    """The Levenshtein distance between two texts."""
    if max(len(a), len(b)) > 1000:
        raise ValueError("each text must be at most 1000 characters")
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(row[j] + 1, above[j + 1] + 1, above[j] + (x != y)))
    return row[-1]


def sort_words(words: list[str]) -> list[str]:
    """Sort words alphabetically."""
    return sorted(words, key=lambda word: remove_accents(word).casefold())


def remove_duplicates(items: list[str]) -> list[str]:
    """Remove repeated items from a list."""
    return list(dict.fromkeys(items))


def extract_emails(text: str) -> list[str]:
    """Find the email addresses in a text."""
    # The look-behind tries each word once, which keeps the search linear.
    return re.findall(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+", text)


def extract_urls(text: str) -> list[str]:
    """Find the web links in a text."""
    return [url.rstrip(".,;:!?)'") for url in re.findall(r"https?://[^\s<>\"]+", text)]
