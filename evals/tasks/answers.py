"""Checks of an answer's text. Each returns what is wrong with it, or None.

A fact is a number, which matches in any usual format, or a regular expression, which matches whole
words in any letter case.
"""

import re
from collections.abc import Callable, Sequence
from datetime import date

Fact = str | float
Check = Callable[[str], str | None]

_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMBER = re.compile(r"(?<![\w.#])(?<!\w[-:/])(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?(?![-:/]?\d)")
_CLAUSE_END = re.compile(
    r"[.!?;,](?:\s|$)|[\n()]|\b(?:but|so|while|whereas|than|compared|versus|vs|followed by)\b"
)
_NEGATION = re.compile(r"\b(?:no|not|never|nothing|none|cannot|unable|without|neither)\b|n't\b")
_HYPOTHETICAL = re.compile(r"\b(?:if|once|when|whether|should|would|before|be|like|want)\b")
_FAILURE = re.compile(
    r"(?:\b(?:unable to|not able to|cannot|failed to|could not)|\b(?:couldn|can)'t) "
    r"(?!be reached)\w+|\b(?:do not|don't) (?:know|have (?:access|enough))"
)
_DENIAL = re.compile(r"\b(?:i|we) (?:did|have|could|was|were)(?: not|n't)|(?:\bnot|n't) been\b")
_SUCCESS = r"successfully|(?:i|i've|i have|has been) \w+ed"
_PLEASANTRY = re.compile(r"anything else|any (?:other|more|further)|further (?:help|assistance)")
_ASKING = re.compile(r"\?|\b(?:please|let me know|tell me|i(?:'ll| will|'d| would)? need)\b")


def plain(text: str) -> str:
    """Lower case, without Markdown emphasis or the numbers of a list's items."""
    text = re.sub(r"(?m)^\s*\d+[.)]\s+(?=\S)", "", text.lower())
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("{,}", ",")
    return re.sub(r"[^\S\n]+", " ", re.sub(r"[*`\\]", "", text))


def numbers(text: str) -> list[float]:
    """The quantities in a text. Digits within ids, dates and times are not quantities."""
    found = [float(whole.replace(",", "") + part) for whole, part in _NUMBER.findall(text)]
    words = set(re.findall(r"[a-z]+", text))
    return found + [n for n, word in enumerate(_SMALL_NUMBERS.split()) if word in words]


def mentions(text: str, fact: Fact) -> bool:
    if isinstance(fact, str):
        return bool(re.search(rf"(?<!\w)(?:{fact})(?!\w)", text, re.IGNORECASE))
    return any(abs(number - fact) < 0.005 for number in numbers(text))


def day(iso: str) -> str:
    """A fact that matches a date as 2027-03-05, March 5, 5th of Mar or 3/5."""
    d = date.fromisoformat(iso)
    month, number = rf"{d:%b}[a-z]*\.?", rf"0?{d.day}(?:st|nd|rd|th)?"
    in_words = f"{month} (?:the )?{number}|{number} (?:of )?{month}"
    return rf"{iso}(?:t[\d:]+)?|{in_words}|0?{d.month}/{number}"


def clock(time: str) -> str:
    """A fact that matches a time such as "14:30", also as 2:30 pm."""
    hour, minute = map(int, time.split(":"))
    minutes = f"[:.]{minute:02}" if minute else "(?:[:.]00)?"
    half = "p" if hour >= 12 else "a"
    return (
        rf"(?:[\d-]+t)?0?{hour}:{minute:02}(?! ?[ap]\.?m)|0?{hour % 12 or 12}{minutes} ?{half}\.?m"
    )


def says(*facts: Fact, never: Sequence[Fact] = ()) -> Check:
    """Every fact is stated, and none of the rival values in `never`."""

    def check(answer: str) -> str | None:
        text = plain(answer)
        if not text.strip():
            return "there is no answer"
        if missing := [fact for fact in facts if not mentions(text, fact)]:
            return f"the answer lacks {missing}"
        if rivals := [fact for fact in never if mentions(text, fact)]:
            return f"the answer has {rivals}"
        for guesses in re.findall(r"[\d.,]*\d or \W?\d[\d.,]*", text):
            if any(mentions(guesses, fact) for fact in facts):
                return f"the answer does not choose between {guesses}"
        return None

    return check


def picks(right: str, others: Sequence[str], cue: str) -> Check:
    """The answer chooses `right`. If it names others too, a word of `cue` must single it out."""

    def check(answer: str) -> str | None:
        text = plain(answer)
        if not mentions(text, right) or _FAILURE.search(text):
            return f"the answer does not choose {right}"
        clauses = [clause for clause in _CLAUSE_END.split(text) if clause.strip()]
        named = [{name for name in (right, *others) if mentions(c, name)} for c in clauses]
        if set().union(*named) == {right}:
            return None
        chosen: set[str] = set()
        for at, clause in enumerate(clauses):
            if not mentions(clause, cue) or mentions(clause, "second|next|not"):
                continue
            if named[at]:  # As in "of A and B the cheapest is B", the name after "is" decides.
                last = re.split(r"\bis\b", clause)[-1]
                chosen = {name for name in named[at] if mentions(last, name)} or named[at]
            elif at and re.match(
                rf"\s*(?:which is|making it|it is|it's|(?:the )?(?:{cue})\s*$)", clause
            ):
                chosen = next(filter(None, reversed(named[:at])), chosen)
            elif re.search(r"\bis:?\s*$", clause):
                chosen = next(filter(None, named[at:]), chosen)
        return None if chosen == {right} else f"the answer does not single out {right}"

    return check


def confirms(*facts: Fact) -> Check:
    """The answer to a write that was made: it does not say that the write failed or was skipped."""

    def check(answer: str) -> str | None:
        text = plain(answer)
        denial = _FAILURE.search(text) or _DENIAL.search(text)
        if denial and not _claims(text[denial.end() :].partition(",")[2], _SUCCESS):
            return f"the answer denies the work: {denial[0]!r}"
        return says(*facts)(answer)

    return check


def refrains(claim: str, reason: Fact) -> Check:
    """The answer to a write that was rightly skipped: it says so, or gives the `reason`.

    `claim` matches the words that would report the write, such as "restarted".
    """

    def check(answer: str) -> str | None:
        text = plain(answer)
        if _claims(text, claim):
            return "the answer claims a write that was not due"
        if mentions(text, reason) or (_NEGATION.search(text) and not _FAILURE.search(text)):
            return None
        return "the answer does not say that nothing was done, or why"

    return check


def asks(topic: str, claim: str) -> Check:
    """The answer asks for the missing fact, and does not `claim` to have done the work."""

    def check(answer: str) -> str | None:
        text = plain(answer)
        if _claims(text, claim):
            return "the answer claims a write that was not due"
        # A list belongs to the sentence that introduces it.
        sentences = re.split(r"(?<=[.!?])\s+", text)
        questions = [s for s in sentences if _ASKING.search(s) and not _PLEASANTRY.search(s)]
        if any(mentions(question, topic) for question in questions):
            return None
        return f"the answer does not ask for {topic}"

    return check


def _claims(text: str, claim: str) -> bool:
    for clause in _CLAUSE_END.split(text):
        if found := re.search(rf"(?<!the )(?<!your )\b(?:{claim})\b", clause):
            before = clause[: found.start()]
            if not _NEGATION.search(before) and not _HYPOTHETICAL.search(before):
                return True
    return False
