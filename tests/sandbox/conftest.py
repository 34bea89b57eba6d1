import os

import pytest

from agent_runtime.sandbox import ALL_TOOLS, Sandbox
from tests.docker_support import missing, require

DOCKER = pytest.param("docker", marks=pytest.mark.docker)
SHELL_ONLY = pytest.param("shell-only", marks=pytest.mark.docker)


@pytest.fixture(scope="session")
def build(request, tmp_path_factory):
    """Makes a Sandbox of a kind. pytest's cache keeps bubblewrap's packages between runs."""
    cache = getattr(request.config, "cache", None)
    home = cache.mkdir("sandbox-home") if cache else tmp_path_factory.mktemp("home")

    def sandbox(kind, **options):
        require("bubblewrap" if kind == "bubblewrap" else "docker")
        if kind == "shell-only":
            image = os.environ.get("TEST_SHELL_IMAGE") or missing("TEST_SHELL_IMAGE is not set.")
            return Sandbox(image, tools=ALL_TOOLS, **options)
        return Sandbox(backend=kind, tools=ALL_TOOLS, **options)

    sandbox.home = home
    return sandbox


@pytest.fixture(scope="module", autouse=True)
def sandbox_home(build):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENT_RUNTIME_HOME", str(build.home))
        yield


@pytest.fixture(scope="module", params=[DOCKER, "bubblewrap"])
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=[DOCKER, "bubblewrap", SHELL_ONLY])
def any_kind(request):
    return request.param


@pytest.fixture(scope="module")
def box(build, kind, sandbox_home):
    """A sandbox with Python, shared by a module's tests."""
    with build(kind, timeout=60) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def _shell(build, any_kind, sandbox_home):
    with build(any_kind, timeout=20) as sandbox:
        yield sandbox


@pytest.fixture
def shell(_shell):
    """Any sandbox, even one without Python, in an empty workspace."""
    _shell.bash("cd /workspace && rm -rf ./*")
    return _shell
