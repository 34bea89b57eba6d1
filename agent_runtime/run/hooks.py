"""Hooks: the one way to act before and after a turn, a call and an answer."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Literal, TypeAlias, TypeVar

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import ConfigError
from agent_runtime.messages import AssistantMessage, Call, Prompt, Result
from agent_runtime.run_context import RunContext
from agent_runtime.tools.function import is_async

T = TypeVar("T")
Decision: TypeAlias = T | Awaitable[T | None] | None
"""None passes a value on, and another value replaces it. To refuse it, raise `Refusal`."""
Point = Literal[
    "before_turn", "after_turn", "before_call", "after_call", "before_answer", "after_run"
]


class Hook:
    """Watches or changes a run. Subclass it, and write any of these methods, sync or async.

    One hook serves all of an agent's runs, which may be concurrent.
    """

    def before_turn(self, run: RunContext, prompt: Prompt) -> Decision[Prompt]:
        """The model is about to read `prompt`. A refusal stops the run as `"refused"`."""
        return None

    def after_turn(self, run: RunContext, reply: AssistantMessage) -> Decision[AssistantMessage]:
        """The model wrote `reply`, and its calls have started. A refusal is told to the model."""
        return None

    def before_call(self, run: RunContext, call: Call) -> Decision[Call]:
        """`call` is about to run, and its arguments may be replaced. A refusal is its error."""
        return None

    def after_call(self, run: RunContext, call: Call) -> Decision[Call]:
        """`call` has ended, and its result may be replaced. A refusal withholds the result."""
        return None

    def before_answer(self, run: RunContext, answer: Any) -> Decision[Any]:
        """`answer` is about to be the run's output. After a refusal the model tries again."""
        return None

    def after_run(self, run: RunContext, result: Result) -> Decision[Result]:
        """The run has stopped with `result`."""
        return None

    def around(self, run: RunContext, work: Prompt | Call | None) -> AbstractContextManager[object]:
        """A context manager to hold open during a turn, a call, or (with None) the whole run."""
        return nullcontext()


class HookChain:
    """Runs hooks in order, each on what the one before it left."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = tuple(hooks)

    async def apply(self, point: Point, run: RunContext, value: T) -> T:
        async for changed in self.changes(point, run, value):
            value = changed
        return value

    async def changes(self, point: Point, run: RunContext, value: T) -> AsyncIterator[T]:
        """Each replacement as it is made, before the next hook sees it."""
        for hook in self._hooks:
            if getattr(type(hook), point) is getattr(Hook, point):
                continue
            changed = await call_sync_or_async(getattr(hook, point), run, value)
            if changed is None:
                continue
            if point != "before_answer" and not isinstance(changed, type(value)):
                raise ConfigError(
                    f"{type(hook).__name__}.{point} must return None or a {type(value).__name__}, "
                    f"not {changed!r:.40}. To refuse, raise Refusal."
                )
            value = changed
            yield value

    @contextmanager
    def around(self, run: RunContext, work: Prompt | Call | None) -> Iterator[None]:
        with ExitStack() as stack:
            for hook in self._hooks:
                stack.enter_context(hook.around(run, work))
            yield


def checked_hooks(given: Iterable[Hook] | Hook) -> tuple[Hook, ...]:
    hooks = tuple(given) if isinstance(given, Iterable) else (given,)
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise ConfigError(f"hooks takes instances of subclasses of Hook, not {hook!r:.80}.")
        for name in dir(hook):  # A misspelt guard would let everything through.
            is_method = callable(getattr(type(hook), name, None))
            if is_method and name.startswith(("before_", "after_")) and not hasattr(Hook, name):
                known = ", ".join(n for n in vars(Hook) if not n.startswith("_"))
                raise ConfigError(f"A hook has no method {name}. It has {known}.")
    return hooks


async def call_sync_or_async(function: Callable[..., Any], *args: Any) -> Any:
    """A sync function runs on a thread, since it may block."""
    value = function(*args) if is_async(function) else await in_thread(lambda: function(*args))
    return await value if inspect.isawaitable(value) else value
