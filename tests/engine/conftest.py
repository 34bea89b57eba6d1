import pytest

from tests.engine.support import VOCABULARY
from tests.real_parts import random_model


@pytest.fixture(autouse=True)
def _own_home(home):
    pass


@pytest.fixture(scope="session")
def llama():
    return random_model("llama", VOCABULARY)


@pytest.fixture(scope="session", params=["llama", "mistral", "qwen3_5_text"])
def stock(request):
    """Grouped-query, sliding-window and hybrid recurrent."""
    window = {"sliding_window": 21} if request.param == "mistral" else {}
    return random_model(request.param, VOCABULARY, **window)
