import pytest

from agent_runtime.retrieval.bm25 import BM25Index, terms
from agent_runtime.tools.search_text import parts


@pytest.mark.parametrize(
    "name", ["listHTTPServers", "list_http_server", "Listing the HTTP.servers"]
)
def test_identifiers_match_prose(name):
    assert terms(name) == ["list", "http", "server"]


def test_unspaced_scripts_match_by_pairs():
    scores = BM25Index(["查询城市天气", "发送邮件"]).scores("北京天气怎么样")
    assert scores[0] > scores[1] == 0


def test_a_rare_word_counts_for_more():
    scores = BM25Index(["get file", "get user", "get time", "zip code"]).scores("get zip")
    assert 1 > scores[3] > scores[0] > 0


def test_numbers_and_places_do_not_make_parts():
    request = "Average 1.5, 2, 3 and 4. Then find hotels in Austin, TX."
    assert parts(request) == ["Average 1.5, 2, 3", "find hotels in Austin, TX."]
