"""Fixtures for tests that need a sandbox. `source .ci/docker.sh; start_docker` provides all."""

import os

import pytest

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.backends.backend import choose


def missing(reason):
    """Skip, except in CI, where a skipped test would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(backend):
    try:
        choose(backend)
    except SandboxError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def docker_engine():
    """An engine answers. Every test marked `docker` gets this by itself."""
    require("docker")


@pytest.fixture(autouse=True)
def docker_marker(request):
    if request.node.get_closest_marker("docker"):
        request.getfixturevalue("docker_engine")
