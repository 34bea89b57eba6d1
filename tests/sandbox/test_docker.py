"""Each way of reaching the engine leads, through a stand-in of ours, to the tests' own socket."""

import asyncio
import json
import os
import shutil
import ssl
import subprocess
import sys
import uuid

import docker
import pytest

from agent_runtime._utils.portal import Portal
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import Sandbox
from agent_runtime.sandbox.backends.docker_client import LABEL, DockerClient
from tests.docker_support import missing
from tests.sandbox.support import eventually

pytestmark = pytest.mark.docker


@pytest.fixture
def address():
    found = os.environ.get("DOCKER_HOST", "")
    return found if found.startswith("unix://") else missing("DOCKER_HOST names no socket.")


@pytest.fixture
def image():
    return os.environ.get("TEST_SHELL_IMAGE") or missing("TEST_SHELL_IMAGE is not set.")


def works(image=None):
    text = "é" * 400_000  # More than a socket's buffer holds.
    with Sandbox(image, backend="docker") as box:
        box.write_file("large", text)
        return box.bash("wc -c <large; exit 3")


@pytest.mark.parametrize("shell_only", [False, True])
def test_a_context_is_found_and_no_command_is_needed(
    address, image, shell_only, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text(json.dumps({"currentContext": "desktop"}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    docker.ContextAPI.create_context("desktop", host=address)
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    done = works(image if shell_only else None)
    assert (done.text, done.exit_code) == ("800000\n", 3)


def test_an_engine_over_ssh(address, tmp_path, monkeypatch):
    command = shutil.which("docker") or missing("The remote end needs the docker command.")
    (tmp_path / "ssh").write_text(
        f"#!/bin/sh\nDOCKER_HOST={address} exec {command} system dial-stdio"
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@engine.invalid")
    assert works().text == "800000\n"


def test_an_engine_over_tls(address, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    argv = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    shutil.copy(certificate, tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    async def copy(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        theirs = await asyncio.open_unix_connection(address.removeprefix("unix://"))
        copies = copy(reader, theirs[1]), copy(theirs[0], writer)
        await asyncio.gather(*copies, return_exceptions=True)

    portal = Portal("tls")
    server = portal.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", os.devnull)  # The engine's own CA must win.
    try:
        assert works().text == "800000\n"
    finally:
        server.get_loop().call_soon_threadsafe(server.close)
        portal.stop()


def test_a_container_that_never_started_goes_with_an_owner_that_has_forked(image):
    code = f"""import asyncio, os, sys
from agent_runtime.sandbox.backends.docker_client import DockerClient
async def main():
    async with DockerClient().container("test-{uuid.uuid4().hex}", {image!r}, ["true"]):
        if os.fork():
            print(flush=True)
        sys.stdin.read()
        os._exit(0)
asyncio.run(main())"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as owner:
        api, mine = docker.from_env().api, {"label": f"{LABEL}={owner.pid}"}
        owner.stdout.readline()
        assert api.containers(all=True, filters=mine)
        owner.kill()
        eventually(lambda: not api.containers(all=True, filters=mine))


def test_a_build_fails_with_its_cause_and_stops_when_cancelled(image):
    marker = uuid.uuid4().hex

    async def build(command, report):
        await client.build(
            f"test:{marker}", f"FROM {image}\nRUN {command}", None, report, network="none"
        )

    def building():
        return any(marker in found["Command"] for found in docker.from_env().api.containers())

    async def scenario():
        with pytest.raises(SandboxError, match="code: 7"):
            await build("exit 7", print)
        task = asyncio.create_task(build(f"sleep 99; : {marker}", print))
        await asyncio.to_thread(eventually, building)
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not building())

    client = DockerClient()
    asyncio.run(scenario())
