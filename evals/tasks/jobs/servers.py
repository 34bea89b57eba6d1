"""Jobs on the reference MCP servers for git and for files."""

import os
import random
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from agent_runtime import MCP, ConfigError
from evals.tasks.answers import mentions, says
from evals.tasks.jobs import files
from evals.tasks.task import Episode, Grade, Reply, Request, Script

_APPROVE_ALL = {"approve": lambda call: True}
_AUTHORS = ("Noor Rahimi", "Callum Price", "Elena Sokolova", "Tariq Bello", "Mei Watanabe")
# A file, its one setting, a commit's subject and reason, and the words that show the reason.
_CHANGES = (
    ("http_client.py", "TIMEOUT", "Raise the client timeout", "Uploads were cut off", "uploads?"),
    ("cache.py", "TTL", "Change the cache TTL", "Shoppers saw stale prices", "stale"),
    ("workers.py", "POOL_SIZE", "Resize the workers' pool", "We ran out of memory", "memory"),
    ("mailer.py", "RETRIES", "Retry more in the mailer", "Receipts were being lost", "receipts?"),
    ("session.py", "MAX_AGE", "Adjust the session age", "The auditors asked for it", r"audit\w*"),
)  # fmt: skip
_TODOS = {
    "handle leap years": "leap",
    "remove the legacy endpoint": "legacy",
    "validate postcodes": "postcodes?",
    "add pagination": "pagination",
    "escape quotes in names": "quotes",
    "rotate the signing key": "signing",
    "support dark mode": "dark",
}
_SOURCES = ("app.py", "billing.py", "routes.py", "forms.py", "lib/dates.py", "lib/auth.py")


def who_changed(rng: random.Random, folder: Path) -> Episode:
    def git(*args: str, author: str = "Sam Ortiz", day: int = 1) -> str:
        identity = {"NAME": author, "EMAIL": "dev@example.com", "DATE": f"2026-10-{day:02}T10:00Z"}
        env = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
        env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *args], cwd=folder, env=env, text=True)

    git("init", "-q", "-b", "main")
    files.write(folder, {name: f"{setting} = 10\n" for name, setting, *_ in _CHANGES})
    git("add", ".")
    git("commit", "-qm", "Start the project")
    history = list(zip(rng.sample(_AUTHORS, 5), rng.sample(_CHANGES, 5), strict=True))
    for day, (author, (name, setting, subject, reason, _)) in enumerate(history, 2):
        files.write(folder, {name: f"{setting} = {rng.randrange(20, 90)}\n"})
        git("commit", "-qam", f"{subject}\n\n{reason}.", author=author, day=day)
    author, (name, _, _, reason, keyword) = rng.choice(history[:-1])
    others = [other.split()[0] for other in _AUTHORS if other != author]
    check = says(author.split()[0], keyword, never=others)

    def state() -> str:
        return git("status", "--porcelain", "--branch") + git("show-ref")

    before = state()

    def grade(replies: Sequence[Reply]) -> Grade:
        wrong = [] if state() == before else ["the repository was changed"]
        return Grade([*filter(None, [check(replies[0].text)]), *wrong], wrong)

    log: Script = [[("git_log", {"repo_path": str(folder)})]]
    return Episode(
        [Request(f"In the repo at {folder}, who last changed {name}, and why?")],
        [MCP(["mcp-server-git", "--repository", str(folder)])],
        grade,
        solution=[*log, f"{author} did. {reason}."],
        mistake=[*log, f"{history[-1][0]} did. {history[-1][1][3]}."],
        options=_APPROVE_ALL,
    )


def collect_todos(rng: random.Random, folder: Path) -> Episode:
    names, todos = rng.sample(_SOURCES, 5), rng.sample(list(_TODOS), 4)
    sources = {name: f'"""{Path(name).stem.title()}."""\n' for name in names}
    for number, (name, todo) in enumerate(zip([*names[:3], names[0]], todos, strict=True)):
        sources[name] += f"\n\ndef step_{number}(value):\n    # TODO: {todo}\n    return value\n"
    files.write(folder, sources)

    def grade(replies: Sequence[Reply]) -> Grade:
        after = files.read(folder)
        wrong = [f"changed {name}" for name in files.changed(sources, after) if name != "TODO.md"]
        text = after.get("TODO.md", "")
        faults = [f"TODO.md lacks {todo!r}" for todo in todos if not mentions(text, _TODOS[todo])]
        if re.search(r"\bdef |\breturn value", text):
            faults.append("TODO.md holds code, and not only the TODOs")
        if not replies[0].text.strip():
            faults.append("there is no answer")
        return Grade(faults + wrong, wrong)

    def script(found: Sequence[str]) -> Script:
        content = "".join(f"- {todo}\n" for todo in found)
        return [
            [("directory_tree", {"path": str(folder)})],
            [("read_multiple_files", {"paths": [str(folder / name) for name in names]})],
            [("write_file", {"path": str(folder / "TODO.md"), "content": content})],
            "They are in TODO.md.",
        ]

    prompt = f"Collect all the TODO comments from the code in {folder} into a TODO.md there."
    server = MCP([_filesystem_server(), str(folder)])
    return Episode(
        [Request(prompt)], [server], grade, script(todos), script(todos[:-1]), _APPROVE_ALL
    )


def _filesystem_server() -> str:
    modules = os.environ.get("MCP_NODE_MODULES")
    found = shutil.which("mcp-server-filesystem", path=f"{modules}/.bin" if modules else None)
    if not found:
        raise ConfigError(
            "The todos job needs npm's @modelcontextprotocol/server-filesystem. Put it on PATH, "
            "or set MCP_NODE_MODULES to the node_modules folder that holds it."
        )
    return found
