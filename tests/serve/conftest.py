import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
