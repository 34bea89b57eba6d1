import json
import os
import signal
import subprocess
import tempfile

import pytest

from tests.sandbox.support import eventually
from tests.terminal.support import COMMAND, containers_of, harbor, stand_ins, write

pytestmark = pytest.mark.docker
# The first trial to reach its agent names its worker, and waits to be killed.
AGENT = """
import os, pathlib
from agent_runtime import Agent
from agent_runtime.testing import ScriptedModel

def agent(sandbox):
    here = pathlib.Path(__file__).parent
    (here / f"worker-{os.getpid()}").touch()
    try:
        os.symlink(str(os.getpid()), here / "victim")
        command = "sleep 99"
    except FileExistsError:
        command = "touch /tmp/done"
    return Agent(ScriptedModel([[("bash", {"command": command})], "Done."]), [sandbox])
"""


@pytest.fixture
def address(monkeypatch):
    """A cluster on loopback."""
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # A socket's path must be short.
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("HOME", folder)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        from ray.cluster_utils import Cluster

        # With the dashboard and statistics off, this process would still ask cloud metadata
        # addresses where it is, and report that statistics are off.
        monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            cluster.add_node(
                num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True
            )
            yield cluster.address
        finally:
            cluster.shutdown()


def test_a_killed_worker_loses_no_trial(tmp_path, address):
    write(tmp_path, {"mine.py": AGENT})
    flags = [
        f"--agent={tmp_path}/mine.py:agent",
        f"--ray={address}",
        "--workers=2",
        "-k4",
        "--json",
    ]
    command = [*COMMAND, harbor(tmp_path / "t"), *flags, *stand_ins()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        try:
            eventually(lambda: (tmp_path / "victim").is_symlink() or run.poll() is not None, 90)
            assert run.poll() is None, run.stderr.read()
            os.kill(victim := int((tmp_path / "victim").readlink().name), signal.SIGKILL)
            out, errors = run.communicate(timeout=90)
        finally:
            run.kill()
    assert b"A Ray worker died during t" in errors
    trials = json.loads(out)["trials"]
    assert [(t["attempt"], t["reward"]) for t in trials] == [(n, 1) for n in (1, 2, 3, 4)]
    assert len(list(tmp_path.glob("worker-*"))) == 3
    eventually(lambda: not containers_of(victim))
