import asyncio

import pytest

from tests.sandbox.support import eventually, running, texts, turn


def test_state_is_kept_and_the_last_expression_echoed(box):
    assert box.python("x = 20").text == ""
    assert box.python("print('a'); import os; os.system('echo b >&2'); x + 1").text == "a\nb\n21\n"


def test_a_traceback_shows_only_the_cell(box):
    result = box.python("def f():\n    return 1 / 0\nf()")
    assert result.exit_code == 1
    assert "return 1 / 0" in result.text and "ZeroDivisionError" in result.text
    assert "<kernel>" not in result.text


@pytest.mark.parametrize(
    ("code", "exit_code", "shown"),
    [
        ("def", 1, "SyntaxError"),
        ("input()", 1, "EOFError"),
        ("exit(4)", 4, ""),
        ("raise SystemExit('why')", 1, "why"),
        ("import sys; sys.stdout.close(); 1 / 0", 1, "ZeroDivisionError"),
        ("import os; os.write(1, bytes(range(128, 256)))", 0, "binary"),
        ("'\\ud800' + 1", 1, "TypeError"),
    ],
)
def test_mishaps_keep_the_state(box, code, exit_code, shown):
    box.python("kept = 1")
    result = box.python(code)
    assert result.exit_code == exit_code and shown in result.text
    assert box.python("kept").text == "1\n"


def test_a_crash_is_reported_and_the_next_cell_works(box):
    result = box.python("lost = 1; print('last words'); import os; os._exit(9)")
    assert result.exit_code == 9
    assert "last words" in result.text and "variables and imports are gone" in result.text
    assert box.python("'lost' in dir()").text == "False\n"


def test_a_kernel_killed_between_cells_is_reported(box):
    pid = box.python("import os; os.getpid()").text.strip()
    box.bash(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    assert "variables and imports are gone" in box.python("1").text


def test_tables_and_figures(box):
    table = box.python(
        "import pandas as pd\n"
        "pd.DataFrame({f'column{i}': [i] for i in range(12)}).to_parquet('t.parquet')\n"
        "pd.read_parquet('t.parquet').to_excel('t.xlsx', index=False)\n"
        "pd.read_excel('t.xlsx')"
    )
    assert all(f"column{i}" in table.text for i in range(12))
    plots = box.python(
        "import matplotlib.pyplot as plt\n"
        "plt.plot([1, 2]); plt.show(); plt.close()\n"
        "plt.bar(['a'], [1])"
    )
    assert [image.data[:4] for image in plots.images] == [b"\x89PNG"] * 2
    assert box.python("1").images == ()


def test_multiprocessing_finds_functions_of_a_cell(box):
    code = "import multiprocessing as m\ndef f(n): return n * n\n"
    code += "with m.get_context('fork').Pool(2) as p: r = p.map(f, [2, 3])\nr"
    assert box.python(code).text == "[4, 9]\n"


def test_python_follows_the_shell_and_takes_its_turn(box):
    shown = texts(
        box,
        ("bash", "sleep 0.2; mkdir p; cd p; echo 'v = 5' >mine.py"),
        ("python", "import mine, time; time.sleep(0.1); open('out', 'w').write(str(mine.v))"),
        ("bash", "cat out; cd .."),
    )
    assert shown == ["", "1\n", "5"]


def test_a_timeout_interrupts_the_cell_and_kills_what_it_started(build, kind):
    with build(kind, timeout=1) as box:
        box.python("import os, subprocess; kept = subprocess.Popen(['sleep', '911'])")
        result = box.python("print('so far'); os.system('setsid sleep 912 &')\nwhile True: pass")
        assert result.exit_code == 124 and result.text.startswith("so far\n")
        assert "Timed out" in result.text and "gone" not in result.text
        assert box.python("kept.poll() is None").text == "True\n"
        assert running(box, 912) == 0

        deaf = box.python("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass")
        assert deaf.exit_code == 124 and "variables and imports are gone" in deaf.text
        assert box.python("1").text == "1\n"


def test_cancelling_a_cell_keeps_the_state(box):
    async def cancel():
        code = "import subprocess; held = 3; subprocess.run(['sleep', '913'])"
        call = asyncio.create_task(turn(box, ("python", code)))
        await asyncio.to_thread(eventually, lambda: running(box, 913) == 1)
        call.cancel()

    asyncio.run(cancel())
    assert box.python("held").text == "3\n"
    assert running(box, 913) == 0


def test_stateless_cells_run_at_once_and_share_nothing(build, kind):
    meet = "import os, time; x = {0}; open('{0}', 'w')\n"
    meet += "while len(os.listdir()) < 8: time.sleep(0.02)\nx"
    with build(kind, stateful=False, timeout=20) as box:
        calls = [("python", meet.format(i)) for i in range(8)]
        assert texts(box, *calls) == [f"{i}\n" for i in range(8)]
        result = box.python("x")
        assert result.exit_code == 1 and "NameError" in result.text
