"""The images of tasks."""

import asyncio
import re
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.evals.reading import read_text
from agent_runtime.evals.terminal.task import Build, Service, Task, TaskError, TaskOptions, refuse
from agent_runtime.sandbox.backends.docker_client import DockerClient
from agent_runtime.sandbox.host import digest, progress, warn_once

_NAMED_IMAGE = re.compile(
    r"^([ \t]*(?:FROM\s+(?:--\S+\s+)*|ARG\s+\w+=|COPY\s+(?:--\S+\s+)*?--from=))(\S+)", re.I | re.M
)
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)\s(?:\\\n|.)*", re.I | re.M)
_SECRETS = ("tests", "run-tests.sh", "solution", "solution.sh", "solution.yaml", "steps")


@dataclass(frozen=True)
class TaskImage:
    """What starting a service needs to know of its image."""

    id: str
    has_entrypoint: bool
    has_healthcheck: bool


class TaskEngine:
    """Pulls and builds the images of tasks on a Docker engine, once for all trials."""

    def __init__(self, options: TaskOptions, client: DockerClient, has_bridge: bool) -> None:
        self.options, self.client, self._has_bridge = options, client, has_bridge
        self._images: dict[str, TaskImage] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._base_image_ids: list[str] = []

    @classmethod
    async def connect(cls, options: TaskOptions) -> "TaskEngine":
        client = await in_thread(DockerClient)
        networks = await client.call(lambda sdk: sdk.networks.list())
        engine = cls(options, client, any(network.name == "bridge" for network in networks))
        for named, local in sorted(options.base_images.items()):
            if not (image := await engine._inspect(local)):
                raise TaskError(f"Docker has no image {local}, the stand-in for {named}.")
            engine._base_image_ids += [named, image.id]
        return engine

    def gives_network(self, task: Task) -> bool:
        wanted = task.network and not self.options.no_network
        if wanted and not self._has_bridge:
            warn_once("This Docker engine has no bridge network, so every task runs without one.")
        return wanted and self._has_bridge

    async def image(self, task: Task, service: Service, version: str) -> TaskImage:
        """Pull or build it, unless it is there. `version` is the digest of the task's files."""
        source = service.source
        if isinstance(source, str):
            tag = self.options.base_images.get(source, source)
        else:
            key = digest(
                version,
                service.name,
                repr((source.arguments, source.target)),
                *self._base_image_ids,
            )
            tag = f"agent-runtime-task:{key}"
        async with self._locks[tag]:
            if not (image := self._images.get(tag) or await self._inspect(tag)):
                await self._make(task, source, tag)
                if not (image := await self._inspect(tag)):
                    raise TaskError(f"The image {tag} is gone.")
            self._images[tag] = image
            return image

    async def _make(self, task: Task, source: Build | str, tag: str) -> None:
        seconds = task.build_seconds * self.options.timeout_multiplier
        try:
            async with asyncio.timeout(seconds):
                if isinstance(source, str):
                    with progress(f"Pulling {tag}", quiet=True) as report:
                        await self.client.pull(tag, report)
                else:
                    await self._build(task, source, tag)
        except TimeoutError:
            raise TaskError(f"Getting the image took over {seconds:g} s.") from None
        except SandboxError as error:
            advice = "If an image could not be pulled, use a local one: --base-image NAME=LOCAL."
            raise TaskError(f"{error}\n{advice}") from None

    async def _build(self, task: Task, build: Build, tag: str) -> None:
        inside = all(
            path.resolve().is_relative_to(task.folder.resolve())
            for path in (build.context, build.dockerfile)
        )
        refuse({"a build from outside the task's folder": not inside})
        text = _NAMED_IMAGE.sub(
            lambda match: match[1] + self.options.base_images.get(match[2], match[2]),
            read_text(build.dockerfile),
        )
        offline = self.options.no_network or not self._has_bridge
        with (
            tempfile.TemporaryDirectory() as folder,
            progress(f"Building the image of {task.folder.name}", quiet=True) as report,
        ):
            context = await in_thread(lambda: _stage(task, build, text, Path(folder, "context")))
            await self.client.build(
                tag,
                text,
                context,
                report,
                arguments=build.arguments,
                target=build.target,
                network="none" if offline else None,
            )

    async def _inspect(self, name: str) -> TaskImage | None:
        if not (found := await self.client.inspect_image(name)):
            return None
        config = found.get("Config") or {}
        return TaskImage(
            found["Id"], bool(config.get("Entrypoint")), bool(config.get("Healthcheck"))
        )


def _stage(task: Task, build: Build, dockerfile: str, target: Path) -> Path:
    """The context, without the tests and the solution unless a COPY asks for them by name."""
    if build.context.resolve() != task.folder.resolve():
        return build.context
    sources = [word for line in _COPY.findall(dockerfile) for word in line.split()[1:-1]]
    named = {re.sub(r'^[\["]*(\./)?', "", word).strip('",').split("/")[0] for word in sources}
    hidden = set(_SECRETS) - named
    return Path(
        shutil.copytree(
            build.context,
            target,
            symlinks=True,
            ignore=lambda folder, _: hidden if Path(folder) == build.context else (),
        )
    )
