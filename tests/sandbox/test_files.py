import asyncio
import io
import random
import tarfile

import pytest

from agent_runtime._utils.files import Files
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.archive import unpack
from agent_runtime.sandbox.output import Capture
from tests.sandbox.support import opened, turn


def test_names_and_contents_stay_text(shell):
    name, content = "new/-a $(touch oops) 'b'", "$HOME `id`\nEOF\né" * 9000
    assert shell.write_file(name, content).exit_code == 0
    assert shell.read_file(name).text == content
    assert shell.bash("ls").text == "new\n"


def test_an_empty_file_and_an_image(shell, tmp_path):
    shell.write_file("empty", "")
    assert shell.bash("wc -c <empty").text == "0\n"
    (tmp_path / "p.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    shell.copy_in(tmp_path / "p.png")
    assert [image.data for image in shell.read_file("p.png").images] == [b"\x89PNG\r\n\x1a\n"]


def test_an_edit_must_match_once(shell):
    shell.write_file("f", "aaa b")
    assert "more than once" in shell.edit_file("f", "aa", "x").text
    assert "not in" in shell.edit_file("f", "z", "x").text
    assert "not a file" in shell.edit_file("absent", "z", "x").text
    shell.edit_file("f", "b", "c")
    assert shell.read_file("f").text == "aaa c"


def test_a_folder_copies_in_and_out(shell, tmp_path):
    data = random.Random(0).randbytes(1_000_000)
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/x.bin").write_bytes(data)
    shell.copy_in(tmp_path / "in")
    assert shell.copy_out("in", tmp_path / "out") == [tmp_path / "out/deep/x.bin"]
    assert shell.copy_out("in/deep/x.bin", tmp_path) == [tmp_path / "x.bin"]
    assert (tmp_path / "out/deep/x.bin").read_bytes() == (tmp_path / "x.bin").read_bytes() == data
    with pytest.raises(SandboxError, match="absent"):
        shell.copy_out("absent", tmp_path)
    with pytest.raises(SandboxError, match="absent"):
        shell.copy_in(tmp_path / "absent")


def test_links_made_in_the_sandbox_do_not_reach_the_host(shell, tmp_path):
    shell.bash(f"ln -s {tmp_path} link; mkfifo pipe; echo x >plain; ln plain twin")
    saved = shell.copy_out(".", tmp_path / "out")
    assert sorted(saved) == sorted((tmp_path / "out").iterdir())
    assert {path.name: path.read_text() for path in saved} == {"plain": "x\n", "twin": "x\n"}


def test_saving_follows_no_link_in_the_target(tmp_path):
    target, outside = tmp_path / "target", tmp_path / "outside"
    target.mkdir()
    outside.mkdir()
    (target / "folder").symlink_to(outside)
    (target / "file").symlink_to(outside / "file")
    Files({"file": b"x"}).save(target)
    with pytest.raises(SandboxError, match="not followed"):
        Files({"folder/file": b"x"}).save(target)
    assert list(outside.iterdir()) == []


def test_no_archive_lands_outside_its_folder(tmp_path):
    rng, landed = random.Random(0), 0
    kinds = [tarfile.REGTYPE, tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE]
    for trial in range(100):
        root, archive = tmp_path / str(trial), io.BytesIO()
        target = root / "a/b/c/target"
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for i in range(6):
                parts = [*rng.choices(["..", ".", "d"], k=rng.randrange(4)), f"f{i}"]
                member = tarfile.TarInfo(rng.choice(["", "", f"{root}/"]) + "/".join(parts))
                member.type, member.linkname = rng.choice(kinds), rng.choice(["..", "f0"])
                tar.addfile(member)
        landed += len(Files(unpack(archive.getvalue())).save(target))
        assert all(target in path.parents for path in root.rglob("f*"))
        assert not any(path.is_symlink() for path in root.rglob("*"))
    assert landed > 50


def test_capture_keeps_both_ends_however_the_stream_is_cut():
    rng = random.Random(0)
    for _ in range(300):
        text, capture, at = "".join(rng.choices("abcdef", k=rng.randrange(50))), Capture(10), 0
        while at < len(text):
            step = rng.randint(1, 25)
            capture.add(text[at : at + step].encode())
            at += step
        cut = f"{text[:10]}\n[{len(text) - 20} bytes left out]\n{text[-10:]}"
        assert capture.text() == (text if len(text) <= 20 else cut)


def test_a_session_hands_over_the_files_that_it_made(build, any_kind, tmp_path):
    (tmp_path / "given.csv").write_text("1")

    async def scenario(box):
        async with opened(box):
            assert await box.take_files("one") == {}
            await box.put_files("one", [tmp_path / "given.csv"])
            await turn(box, ("bash", "mkdir d .git; cp given.csv 'd/a\nb'; touch .hidden .git/a"))
            assert await box.take_files("one") == {"d/a\nb": b"1", ".hidden": b""}
            await turn(box, ("bash", "echo 2 >made.csv; truncate -s 200M huge"))
            return await box.take_files("one")

    files = asyncio.run(scenario(build(any_kind)))
    assert (dict(files), files.left_out) == ({"made.csv": b"2\n"}, ("huge",))
