import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_home(home):
    """Stored conversations and the made token must not pass from one test to the next."""
