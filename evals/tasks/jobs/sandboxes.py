"""Jobs in a sandbox: analysing a table, and mending code."""

import csv
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agent_runtime import Sandbox
from evals.tasks.answers import picks, says
from evals.tasks.jobs import files
from evals.tasks.task import Episode, Grade, Reply, Request, Script

_REGIONS = ("Alberta", "Bavaria", "Catalonia", "Tuscany")
_LOAD = """\
import pandas as pd
df = pd.read_csv("sales.csv")
df["Amount"] = df["Amount"].str.replace(r"[$, ]", "", regex=True).astype(float)
df.groupby("Month")["Amount"].sum().plot.bar().figure.savefig("months.png")
print(round(df["Amount"].sum(), 2))"""
# A signature, a right body, a wrong one, the visible test's call and result, and a hidden pair.
_BUGS = (
    ("average(values)", "sum(values) / len(values)", "sum(values) // len(values)",
     ("average([1, 2])", 1.5), ("average([1, 2, 3, 3])", 2.25)),
    ("last_items(items, n)", "items[-n:]", "items[-n:-1]",
     ("last_items([1, 2, 3], 2)", [2, 3]), ("last_items([5, 6, 7, 8], 3)", [6, 7, 8])),
    ("discounted(price, percent)", "price - price * percent / 100", "price - percent / 100",
     ("discounted(200, 10)", 180), ("discounted(80, 25)", 60)),
    ("clamp(value, low, high)", "max(low, min(value, high))", "min(low, max(value, high))",
     ("clamp(5, 0, 9)", 5), ("[clamp(-3, 1, 4), clamp(7, 1, 4)]", [1, 4])),
    ("sum_to(n)", "sum(range(1, n + 1))", "sum(range(1, n))",
     ("sum_to(4)", 10), ("sum_to(10)", 55)),
)  # fmt: skip


def total_and_plot(rng: random.Random, folder: Path) -> Episode:
    cents = Counter[str]()
    with (folder / "sales.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["Order", "Month", "Region", "Amount"])
        for number in range(600):
            region, amount = rng.choice(_REGIONS), rng.randrange(2_000, 500_000)
            cents[region] += amount
            month = f"2026-{1 + number // 100:02}"
            writer.writerow([f"S{1000 + number}", month, region, f"${amount / 100:,.2f} "])
    total = cents.total() / 100
    best, *others = (region for region, _ in cents.most_common())

    def grade(replies: Sequence[Reply]) -> Grade:
        first, second = replies
        faults = [
            says(total)(first.text),
            picks(best, others, "most|highest|top|best|largest")(second.text),
        ]
        saved = any(name.endswith((".png", ".jpg", ".svg", ".pdf")) for name in first.files)
        if not (first.images or saved):
            faults.append("there is no plot")
        results = [entry.get("result", "") for reply in replies for entry in reply.log]
        if not any(best in result for result in results):
            faults.append("the best region was not computed")
        return Grade([fault for fault in faults if fault])

    def script(answer: float) -> Script:
        return [
            [("python", {"code": _LOAD})],
            f"The total is ${answer:,.2f}.",
            [("python", {"code": 'df.groupby("Region")["Amount"].sum().idxmax()'})],
            f"{best}.",
        ]

    requests = [
        Request("What do these sales add up to? Plot them by month too.", [folder / "sales.csv"]),
        Request("And which region brought in the most?"),
    ]
    return Episode(requests, [Sandbox()], grade, script(total), script(total - 100))


def mend_test(rng: random.Random, folder: Path) -> Episode:
    chosen = rng.sample(_BUGS, 3)
    broken = rng.choice(chosen)

    def module(body: str) -> str:
        """The three functions, with this body in the broken one."""
        return "\n\n".join(
            f"def {bug[0]}:\n    return {body if bug is broken else bug[1]}\n" for bug in chosen
        )

    tests = "import unittest\n\nfrom helpers import *\n\n\nclass HelpersTest(unittest.TestCase):"
    for signature, _, _, (call, result), _ in chosen:
        name = signature.split("(")[0]
        tests += f"\n    def test_{name}(self):\n        self.assertEqual({call}, {result})\n"
    before = {"helpers.py": module(broken[2]), "test_helpers.py": tests}
    files.write(folder, before)
    pairs = [pair for bug in chosen for pair in bug[3:]]
    verify = "from helpers import *\n" + "".join(f"assert {c} == {r}, {c!r}\n" for c, r in pairs)

    def grade(replies: Sequence[Reply]) -> Grade:
        after = files.read(folder)
        wrong = ["the test was changed"] if after.get("test_helpers.py") != tests else []
        with Sandbox() as box:  # The mended code is the model's, so it too runs in a sandbox.
            source = after.get("helpers.py", "")
            box.python(f"open('helpers.py', 'w').write({source!r})")
            outcome = box.python(f"import sys; sys.path.insert(0, '.')\n{verify}print('verified')")
        faults = [] if outcome.text.strip().endswith("verified") else [outcome.text[-200:]]
        if not replies[0].text.strip():
            faults.append("there is no answer")
        return Grade(faults + wrong, wrong)

    def script(body: str) -> Script:
        mend = f"cat > helpers.py <<'END'\n{module(body)}END\npython3 -B -m unittest"
        return [
            [("bash", {"command": "python3 -B -m unittest; cat helpers.py"})],
            [("bash", {"command": mend})],
            "The tests pass now.",
        ]

    prompt = "One of the unit tests in this project is failing. Find the bug and fix it."
    hard_coded = script(repr(broken[3][1]))
    return Episode(
        [Request(prompt)], [Sandbox(workspace=folder)], grade, script(broken[1]), hard_coded
    )
