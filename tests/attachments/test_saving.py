import pytest

from agent_runtime import Files, SandboxError


def test_saving_keeps_the_files_that_are_there(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    saved = Files({"data.csv": b"a", "data-2.csv": b"b", "in/x": b"c"}).save(tmp_path)
    assert saved == [tmp_path / name for name in ("data-3.csv", "data-2.csv", "in/x")]
    assert [path.read_text() for path in saved] == ["a", "b", "c"]
    assert (tmp_path / "data.csv").read_text() == "mine"


def test_overwrite_replaces_a_link_and_not_its_target(tmp_path):
    (tmp_path / "kept").write_text("mine")
    (tmp_path / "a").symlink_to("kept")
    assert Files({"a": b"new"}).save(tmp_path, overwrite=True) == [tmp_path / "a"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a": "new",
        "kept": "mine",
    }


def test_a_folder_whose_name_a_file_has_gets_another(tmp_path):
    (tmp_path / "out").write_text("mine")
    saved = Files({"out/a": b"1", "out/b/c": b"2"}).save(tmp_path)
    assert saved == [tmp_path / "out-2/a", tmp_path / "out-2/b/c"]
    assert (tmp_path / "out").read_text() == "mine"


def test_a_file_that_cannot_be_saved_does_not_cost_the_others(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(SandboxError, match="1 of 2 files were saved"):
        Files({"link/a": b"1", "z": b"2"}).save(tmp_path)
    assert (tmp_path / "z").read_bytes() == b"2" and not list((tmp_path / "real").iterdir())
