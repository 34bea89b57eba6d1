import asyncio
import random
import shlex

import pytest

from tests.sandbox.support import eventually, running, texts, turn


def test_output_is_interleaved_and_the_exit_code_kept(shell):
    result = shell.bash("echo a; echo b >&2; echo c; exit 3")
    assert (result.text, result.exit_code) == ("a\nb\nc\n", 3)


@pytest.mark.parametrize("ending", ["", "exit 1", "set -e; false", "trap 'echo' EXIT", "set -x"])
def test_directory_and_exports_carry_over(shell, ending):
    shell.bash("export GONE=1 KEPT=old")
    shell.bash(f"mkdir 'a b'; cd 'a b'; export KEPT=new; unset GONE; LOCAL=1; {ending}")
    assert shell.bash('echo "$PWD $KEPT $GONE$LOCAL$#"').text == "/workspace/a b new 0\n"


def test_any_value_survives_as_text(shell):
    rng = random.Random(0)
    pieces = ["'", '"', "\\", "\n", "$(id)", "`id`", " ", "é", "\nexport X=1", "$'", "\t", ";", "("]
    values = {f"V{i}": "".join(rng.choices(pieces, k=rng.randrange(9))) for i in range(60)}
    shell.bash("export " + " ".join(f"{k}={shlex.quote(v)}" for k, v in values.items()))
    shown = shell.bash("printf '%s|' " + " ".join(f'"${name}"' for name in values)).text
    assert shown.split("|")[:-1] == list(values.values())
    shell.bash("unset " + " ".join(values))


def test_stdin_is_empty(shell):
    assert shell.bash("cat; read x; echo $?").text == "1\n"


def test_a_syntax_error_is_a_result(shell):
    result = shell.bash("if (")
    assert result.exit_code == 2
    assert "syntax error" in result.text


def test_a_deleted_directory_is_reported_once(shell):
    shell.bash("mkdir d; cd d")
    shell.bash("rmdir /workspace/d")
    assert "/workspace/d is gone" in shell.bash("true").text
    assert shell.bash("pwd").text == "/workspace\n"


def test_binary_output_is_summarised(shell):
    assert "5,000 bytes of binary data" in shell.bash("head -c 5000 /dev/urandom").text


def test_long_output_keeps_both_ends(shell):
    text = shell.bash("seq 300000").text
    assert text.startswith("1\n2\n") and text.endswith("\n300000\n")
    assert "bytes left out" in text and len(text) < 300_000


@pytest.mark.parametrize(
    ("command", "cause"),
    [("a\0b", "NUL"), ("\ud800", "Unicode"), (":" * 200_000, "120,000")],
    ids=["nul", "surrogate", "long"],
)
def test_unusable_commands_name_the_cause(shell, command, cause):
    result = shell.bash(command)
    assert result.exit_code == 1 and cause in result.text


def test_oversized_variables_do_not_break_later_calls(shell):
    assert "not kept" in shell.bash("export BIG=$(seq 40000)").text
    assert shell.bash("echo ${#BIG}").text == "0\n"


def test_a_background_process_lives_on_and_may_keep_printing(shell):
    shell.bash("(until [ -e go ]; do sleep 0.05; done; seq 100000; echo x; touch survived) &")
    shell.bash("touch go")
    eventually(lambda: shell.bash("test -e survived").exit_code == 0)


def test_a_timeout_kills_the_whole_tree_and_nothing_else(build, any_kind):
    # Without Python, a call that leaves a background process takes 2 s to return.
    with build(any_kind, timeout=4 if any_kind == "shell-only" else 1) as box:
        box.bash("sleep 901 &")
        result = box.bash(
            "echo before; trap '' TERM; sleep 902 & (setsid sleep 902 &); sh -c 'sleep 902'"
        )
        assert result.exit_code == 124
        assert result.text.startswith("before\n") and "Timed out after" in result.text
        assert running(box, 902) == 0
        assert running(box, 901) == 1


def test_cancelling_a_call_kills_its_processes(shell):
    async def cancel():
        call = asyncio.create_task(turn(shell, ("bash", "sleep 903 & sleep 903")))
        await asyncio.to_thread(eventually, lambda: running(shell, 903) == 2)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cancel())
    eventually(lambda: running(shell, 903) == 0)


def test_32_calls_run_at_once(box):
    # None can end until all have begun.
    meet = "touch /tmp/m{}; until [ $(ls /tmp/m* | wc -l) = 32 ]; do sleep 0.1; done; echo {}"
    calls = [("bash", meet.format(i, i)) for i in range(32)]
    assert texts(box, *calls) == [f"{i}\n" for i in range(32)]


def test_changes_merge_in_the_order_emitted(shell):
    slow = "until [ -e second ]; do sleep 0.05; done; sleep 0.2; export A=1 B=1; cd /tmp"
    texts(shell, ("bash", slow), ("bash", "export B=2; touch second"))
    assert shell.bash("echo $A $B $PWD").text == "1 2 /tmp\n"


def test_a_late_call_starts_from_the_state_of_its_turn(shell):
    assert texts(shell, ("bash", "cd /tmp"), ("bash", "pwd"), gap=0.3) == ["", "/workspace\n"]


def test_writes_wait_for_earlier_calls_and_hold_back_later_ones(shell):
    shown = texts(
        shell,
        ("bash", "sleep 0.2; mkdir d; cd d; test -e f || echo absent"),
        ("write_file", "f", "one"),
        ("edit_file", "f", "one", "two"),
        ("bash", "cat f"),
        ("read_file", "/workspace/d/f"),
    )
    assert shown[0] == "absent\n" and shown[3:] == ["two", "two"]


def test_a_failure_is_the_error_of_its_call_alone(shell):
    bad, good = asyncio.run(turn(shell, ("bash", "echo no; exit 7"), ("bash", "echo yes")))
    assert (bad.text, bad.error, good.text, good.error) == ("no\n", "Exit code 7", "yes\n", None)


def test_the_terminal_answers_a_question(shell):
    assert "Name? " in shell.terminal("printf 'Na%s? ' me; read n; echo \"hello $n\"").text
    assert "hello Ada" in shell.terminal("Ada").text
    assert "terminal closed" in shell.terminal("exit").text


def test_the_terminal_is_a_tty_and_takes_keys(box):
    assert ">>> " in box.terminal("python3 -q").text
    assert "42" in box.terminal("6 * 7").text
    box.terminal("import time; print('z', end=''); time.sleep(99)")
    assert "KeyboardInterrupt" in box.terminal("^C").text
    assert box.terminal("^D").text.endswith("$ ")


@pytest.mark.docker
def test_python_explains_itself_in_an_image_without_it(build):
    with build("shell-only") as box:
        assert "no Python" in box.python("1").text
