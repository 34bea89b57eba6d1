import sys
from pathlib import Path

WORDS = ["pear", "fig", "quince", "apple", "mango", "cherry", "lime", "date"]


def output_is_sorted():
    assert Path("/app/sorted.txt").read_text().splitlines() == sorted(WORDS)


def input_is_unchanged():
    assert Path("/app/words.txt").read_text().splitlines() == WORDS


globals()[sys.argv[1]]()
