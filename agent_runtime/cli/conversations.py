"""`agent-runtime conversations`."""

import os
import time
from argparse import Namespace

from agent_runtime.cli.terminal import Terminal
from agent_runtime.conversation.store import Conversations
from agent_runtime.errors import ConfigError


def main(args: Namespace, terminal: Terminal) -> int:
    if args.store and not os.path.isfile(args.store):  # noqa: PTH113
        raise ConfigError(f"{args.store} is not a file of conversations.")
    store = Conversations(args.store)
    if (args.id is None) != (args.action == "list"):
        raise ConfigError("list takes no id, and export, view and delete take one.")
    if args.action == "export":
        terminal.json(store.export(args.id))
    elif args.action == "view":
        terminal.answer(_page(store, args.id))
    elif args.action == "delete":
        store.delete(args.id)
        terminal.note(f"Deleted {args.id}.")
    else:
        listed = store.list()
        rows = [
            (c.id, _when(c.updated), c.messages, "unfinished" * c.unfinished, c.title)
            for c in listed
        ]
        terminal.report(listed, [("Id", "Updated", "Messages", "State", "Begins"), *rows])
    return 0


def _page(store: Conversations, id: str) -> str:
    from agent_runtime.evals.report import Section, render_report
    from agent_runtime.evals.trajectory import to_atif

    conversation = store.find(id)
    facts = {"messages": len(conversation.messages), "unfinished": conversation.unfinished}
    trajectory = to_atif(conversation.messages, session=id, model="unknown")
    return render_report(f"Conversation {id}", {}, [Section(id, facts, trajectory)])


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
