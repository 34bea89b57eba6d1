import os
import signal

import pytest
from hypothesis import settings

from tests import real_parts
from tests.docker_support import docker_engine, docker_marker  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `make test` runs two groups at once. Those that share a download or a cache are in the same one.
OUTSIDE = {"sandbox", "terminal", "serve", "mcp_client", "ready_made", "evals", "attachments"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        group = "outside" if item.path.parent.name in OUTSIDE else "models"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENT_RUNTIME_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("AGENT_RUNTIME_MODEL", raising=False)
        yield os.environ["AGENT_RUNTIME_HOME"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def parts(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    downloads = cache.mkdir("downloads") if cache else tmp_path_factory.mktemp("downloads")
    return real_parts.Parts(downloads, tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def small_model():
    from agent_runtime import load_model

    return load_model(real_parts.SMALL)
