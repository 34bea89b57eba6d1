"""Where state is stored."""

import os
from pathlib import Path


def state_dir(name: str) -> Path:
    """The folder `name` under `AGENT_RUNTIME_HOME`, created private to the user."""
    home = Path(os.environ.get("AGENT_RUNTIME_HOME") or "~/.agent-runtime").expanduser()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home / name
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
