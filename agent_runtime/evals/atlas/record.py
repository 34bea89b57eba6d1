"""What an evaluation leaves on disk: results, a trajectory for each task, and the report."""

import json
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_runtime._utils.home import state_dir
from agent_runtime.errors import ConfigError
from agent_runtime.evals.atlas.run import Trial, summarise
from agent_runtime.evals.report import Section, render_report
from agent_runtime.evals.trajectory import to_atif
from agent_runtime.events import to_jsonable


def output_folder(given: str | None) -> Path:
    """Made before the first task, so that a bad one costs no work."""
    try:
        prefix = time.strftime("mcp-%Y%m%d-%H%M%S-")
        folder = Path(given or tempfile.mkdtemp(prefix=prefix, dir=state_dir("evals")))
        if folder.exists() and any(not path.is_dir() for path in folder.rglob("*")):
            raise ConfigError(f"{folder} is not empty. Give another folder to --output.")
        (folder / "trajectories").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {error.filename}: {error.strerror or error}.") from None
    return folder


def save(
    folder: Path, trials: Sequence[Trial], about: Mapping[str, Any], instructions: str
) -> dict[str, Any]:
    """Write everything, and return the results. `about` has the `configuration`."""
    configuration, sections = about["configuration"], []
    for number, trial in enumerate(trials, 1):
        trajectory = None
        if trial.messages:
            model = configuration["model"]
            trajectory = to_atif(
                trial.messages, session=trial.task, model=model, instructions=instructions
            )
            name = re.sub(r"[^A-Za-z0-9_-]+", "_", trial.task)[:80]
            _write(folder / "trajectories" / f"{number}-{name}.json", _json(trajectory))
        sections.append(Section(trial.task, trial.facts(), trajectory))
    facts = {**summarise(trials), **about}
    results = {**facts, "folder": folder, "trials": [section.facts for section in sections]}
    _write(folder / "results.json", _json(results))
    title = f"MCP tasks: {configuration['path']}"
    _write(folder / "report.html", render_report(title, facts, sections))
    return results


def _json(value: object) -> str:
    return json.dumps(to_jsonable(value), indent=2)


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
