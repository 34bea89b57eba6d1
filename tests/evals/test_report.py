import base64
import hashlib
import re
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_runtime.evals.report import Section, page, render_report
from agent_runtime.evals.report.steps import read_steps
from agent_runtime.evals.report.timeline import lay_out
from agent_runtime.evals.trajectory import to_atif
from agent_runtime.messages import AssistantMessage, Call, Timing, ToolResultsMessage, UserMessage

START = 1_800_000_000


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def turn(at, calls=((1, 1),), text="out"):
    """It reads for a second and decodes for one. Each call is a delay and a length."""
    at += START
    made = tuple(Call(text[:40], {text[:40]: 1}, text, started=at + d, seconds=s) for d, s in calls)
    return [
        AssistantMessage(text[:40], timing=Timing(at, at + 1, at + 2)),
        ToolResultsMessage(made),
    ]


def atif(*turns, request="Go."):
    return to_atif([UserMessage(request), *(m for t in turns for m in t)], session="s", model="m")


def test_text_stays_text_everywhere():
    text = "\"'></title></pre><img src=x>{{7*7}}"
    facts = {text: text, "nested": {text: [{text: text}, [text]]}, "rows": [{text: text}]}
    section = Section(text, facts, atif(turn(0, text=text), request=text))
    parsed = Parsed(render_report(text, facts, [section, section]))
    assert not parsed.values("src") and parsed.text.count(text) > 20


def test_the_policy_allows_only_the_pages_own_style():
    html = render_report("t", {}, [Section("a", {}, atif(turn(0)))])
    [style] = re.findall("<style>(.*)</style>", html, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    parsed = Parsed(html)
    assert parsed.values("content")[0].startswith(
        f"default-src 'none'; style-src 'sha256-{digest}'"
    )
    assert not parsed.values("style") and "url(" not in style


def test_every_link_leads_to_its_own_place_on_the_page():
    long = atif(*(turn(3 * n, [(1, 1)] * 2) for n in range(30)))
    parsed = Parsed(render_report("t", {}, [Section("a", {}, long)] * 2 + [Section("b", {}, None)]))
    ids = parsed.values("id")
    assert len(ids) == len(set(ids)) and len(parsed.values("href")) > 240
    assert {link.removeprefix("#") for link in parsed.values("href")} <= set(ids)


def test_facts_of_any_kind_are_shown():
    facts = {"none": 0, "rate": 0.123456, "a": {"b": {"c": [Path("/in"), 12345]}}, "odd": "\x1b[m"}
    html = render_report("\ud800", facts, [])
    words = Parsed(html).text.split()
    assert html.encode() and {"none0", "rate0.1235", "odd\\x1b[m"} <= set(words)
    assert "/in, 12,345" in html


def test_long_pauses_are_cut_out_and_short_ones_stay():
    line = lay_out(read_steps(atif(turn(0), turn(2.5), turn(86404.5), turn(90006.5))))
    assert [bar.start for bar in line.bars if bar.kind == "read"] == [0, 2.5, 4.5, 6.5]
    assert (line.pauses, line.seconds) == ([(4.5, 86400), (6.5, 3600)], 8.5)


def test_a_slow_call_is_no_pause():
    line = lay_out(read_steps(atif(turn(0, [(1, 999), (1.5, 1)]), turn(1000))))
    assert (line.pauses, line.seconds, line.call_lanes) == ([], 1002, 2)


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 5000)), max_size=32))
def test_bars_keep_their_lengths_and_never_overlap(calls):
    line = lay_out(read_steps(atif(turn(0, calls))))
    assert sorted(b.seconds for b in line.bars if b.lane) == sorted(s for _, s in calls)
    assert all(0 <= bar.start <= line.seconds - bar.seconds for bar in line.bars)
    assert 2 <= len(line.ticks) <= 5
    for a, b in combinations(line.bars, 2):
        assert a.lane != b.lane or a.start + a.seconds <= b.start


@pytest.mark.parametrize("sections", [1, 200])
def test_huge_results_keep_their_ends_and_the_page_its_size(sections):
    trajectory = atif(turn(0, text=f"{'h' * 40}HEAD{'x' * 10**6}TAIL"))
    html = render_report("t", {}, [Section("a", {}, trajectory)] * sections)
    assert [html.count(word) for word in ("HEAD", "characters are left", "TAIL")] == [sections] * 3
    assert len(html) < 1.2 * min(page.MAX_CHARACTERS, sections * page.MAX_TEXT)


def test_too_many_steps_cost_only_the_longest_trajectory_its_middle(monkeypatch):
    monkeypatch.setattr(page, "MAX_ENTRIES", 62)
    short, long = (atif(*(turn(3 * n) for n in range(turns))) for turns in (10, 100))
    parsed = Parsed(render_report("t", {}, [Section("a", {}, short), Section("b", {}, long)]))
    assert re.findall(r"Steps (\d+) to (\d+) are left out", parsed.text) == [("11", "91")]
    assert {"s1-6", "s2-10", "s2-92", "s2-101"} <= set(parsed.values("id"))
    assert "calls: 100" in parsed.text


def test_a_lone_surrogate_in_any_key_is_shown():
    odd = {"k\ud800": "v\udfff"}
    facts = {**odd, "nested": [odd], "call": Call("f", odd)}
    html = render_report("t", facts, [Section("a", facts)])
    assert html.encode().count(rb"k\ud800") == html.count(r"v\udfff") == 6
