"""Root shares a workspace with code that is not root."""

import os
import stat

import pytest

from agent_runtime.sandbox.workspace import SANDBOX_ID

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def permissions(*paths):
    return [(p.stat().st_uid, p.stat().st_gid, p.stat().st_mode, os.listxattr(p)) for p in paths]


@pytest.fixture
def workspace(tmp_path):
    (folder := tmp_path / "workspace").mkdir(mode=0o700)
    (folder / "private").mkdir(mode=0o700)
    (folder / "private/notes").write_text("old\n")
    (folder / "private/notes").chmod(0o600)
    return folder


def test_code_edits_the_workspace_and_leaves_nothing_of_roots(build, any_kind, workspace):
    (privileged := workspace / "privileged").write_text("kept")
    privileged.chmod(0o4755)
    (outside := workspace.with_name("outside")).write_text("")
    (workspace / "link").symlink_to(outside)
    old = [workspace, workspace / "private", workspace / "private/notes", privileged]
    before, outside_before = permissions(*old), permissions(outside)
    with build(any_kind, workspace=workspace) as box:
        (workspace / "later").write_text("host\n")
        script = """set -e; echo new >>private/notes; echo new >>later
            mkdir -p made/deep; echo >made/deep/program; chmod 6755 made/deep/program"""
        assert box.bash(script).text == ""
        assert box.bash("echo x >>privileged").exit_code != 0
        assert box.bash("chmod u+s private/notes").exit_code != 0
        assert permissions(outside) == outside_before
    assert (workspace / "private/notes").read_text() == "old\nnew\n"
    assert (workspace / "later").read_text() == "host\nnew\n"
    assert permissions(*old) == before
    for path in [workspace / "made", *(workspace / "made").rglob("*")]:
        assert (path.stat().st_uid, path.stat().st_gid) == (SANDBOX_ID, SANDBOX_ID)
        assert not os.listxattr(path)


def test_access_lasts_until_the_last_sandbox_closes(build, kind, workspace):
    with build(kind, workspace=workspace) as box:
        with build(kind, workspace=workspace, read_only=True) as reader:
            assert reader.bash("cat private/notes").text == "old\n"
        assert box.edit_file("private/notes", "old", "new").exit_code == 0
    assert stat.S_IMODE(workspace.stat().st_mode) == 0o700
    with build(kind, workspace=workspace, read_only=True) as reader:
        assert reader.bash("cat private/notes").text == "new\n"


def test_in_another_users_folder_new_files_are_that_users(build, kind, workspace):
    os.chown(workspace, 1234, 1234)
    with build(kind, workspace=workspace) as box:
        assert box.bash("cp private/notes copy").exit_code == 0
    assert (workspace / "copy").stat().st_uid == 1234
