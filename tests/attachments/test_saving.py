from agent_runtime import Files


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
