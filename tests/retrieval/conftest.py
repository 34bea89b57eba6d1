from contextlib import ExitStack

import pytest

from agent_runtime.retrieval.embeddings import load_embedder
from agent_runtime.tools.tool import Tool

DESCRIPTIONS = {
    "get_weather": "Current weather and temperature in a city.",
    "stock_price": "The latest share price of a listed company.",
    "send_email": "Send an email message to a recipient.",
    "convert_currency": "Convert an amount of money from one currency to another.",
    "book_flight": "Reserve a plane ticket between two airports.",
    "book_hotel": "Reserve a hotel room for some nights.",
    "find_recipe": "Find cooking instructions for a dish.",
    "translate": "Translate text into another language.",
    "play_music": "Play a song or an album.",
    "set_alarm": "Set an alarm to ring at a given time.",
    "delete_file": "Remove a file from the disk.",
    "git_commit": "Record staged changes in the repository.",
    "run_sql": "Run a query against the database.",
    "prime_factors": "Factorise an integer into primes.",
    "news_headlines": "Today's top news stories.",
    "driving_route": "Directions by car between two places.",
}


@pytest.fixture(autouse=True)
def _own_home(home):
    pass


@pytest.fixture(scope="session")
def tools():
    return [Tool(name, text, {"type": "object"}, dict) for name, text in DESCRIPTIONS.items()]


@pytest.fixture
def embedded():
    """Grows by one entry for each text that goes through the default model."""
    seen = []
    embedder = load_embedder()
    with ExitStack() as hooks:
        for module in {embedder.model[0], embedder._quick[0]}:
            hook = module.register_forward_hook(lambda _, __, out: seen.extend(out["input_ids"]))
            hooks.enter_context(hook)
        yield seen
