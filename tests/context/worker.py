"""An agent in a process of its own, on a stored conversation. Its tools log to a file."""

import asyncio
import os
from contextlib import suppress

from agent_runtime import Agent, ConversationBusy, Conversations, tool
from agent_runtime.testing import ScriptedModel

STEPS, CALLS = 40, 3


def log(line):
    file = os.open(os.environ["LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{line}\n".encode())
    os.close(file)


async def work(step: int, part: int) -> str:
    log(f"ran {step}.{part}")
    await asyncio.sleep(0.001 * part)
    return f"result {step}.{part} " * 30


@tool(needs_approval=True)
def pay(amount: int) -> str:
    log(f"paid {amount}")
    return "Paid."


def grind():
    """Go on from wherever the conversation stands. A step is logged once the next is asked for."""

    class Model(ScriptedModel):
        async def _play(self, rules, listen):
            log(f"finished {conversation.state.progress.step}")
            return await super()._play(rules, listen)

    conversation = Conversations().open("job")
    done = conversation.state.progress.step if conversation.unfinished else 0
    turns = [
        [("work", {"step": step, "part": part}) for part in range(CALLS)]
        for step in range(done + 1, STEPS + 1)
    ]
    agent = Agent(Model([*turns, "Done."]), [work], max_steps=99, context_tokens=1500)
    if conversation.unfinished:
        return agent.resume("job")
    for event in agent.stream("Do the work.", conversation="job"):
        if event.type == "call_end":
            log("ended {step}.{part}".format(**event.call.arguments))


def chatter(name):
    with Agent(ScriptedModel(f"Got {name}{n}" for n in range(10))) as agent:
        done = 0
        while done < 10:
            with suppress(ConversationBusy):
                agent.run(f"{name}{done}", conversation="shared")
                done += 1


def ask_to_pay():
    turns = [[("pay", {"amount": 5}), ("work", {"step": 1, "part": 0})]]
    return Agent(ScriptedModel(turns), [pay, work]).run(
        "Pay.", conversation="job", allow=["pay", "work"], context="user"
    )


def child(environment, name, *args):
    os.environ.update(environment)
    globals()[name](*args)
