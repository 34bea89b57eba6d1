import pytest

from agent_runtime.models.remote import connection
from tests.servers.support import Mock


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)


@pytest.fixture
def mock():
    servers = []

    def start(kind, *replies, **pages):
        servers.append(Mock(kind, *replies, **pages))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
