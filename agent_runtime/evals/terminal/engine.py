"""The Docker engine: its command, and the images of tasks."""

import asyncio
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.portal import in_thread
from agent_runtime.evals.reading import read_text
from agent_runtime.evals.terminal.task import Build, Options, Service, Task, TaskError, refuse
from agent_runtime.sandbox.archive import MAX_COPY
from agent_runtime.sandbox.host import digest, log, run, warn_once
from agent_runtime.sandbox.output import Capture

_NAMED_IMAGE = re.compile(
    r"^([ \t]*(?:FROM\s+(?:--\S+\s+)*|ARG\s+\w+=|COPY\s+(?:--\S+\s+)*?--from=))(\S+)", re.I | re.M
)
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)\s(?:\\\n|.)*", re.I | re.M)
_SECRETS = ("tests", "run-tests.sh", "solution", "solution.sh", "solution.yaml", "steps")


async def docker(*argv: str, stdin: bytes = b"", pass_fds: Sequence[int] = ()) -> bytes:
    output, errors = Capture(MAX_COPY), Capture(2048)
    if await run(["docker", *argv], output, errors, stdin=stdin, pass_fds=pass_fds):
        said = (output.text()[-1500:] if argv[0] == "build" else "") + errors.text()[-1000:]
        raise TaskError(f"docker {argv[0]} failed: {said.strip()}")
    if output.total > MAX_COPY:
        raise TaskError(f"docker {argv[0]} gave over {MAX_COPY >> 20} MiB.")
    return bytes(output.head)


@dataclass(frozen=True)
class Image:
    id: str
    has_entrypoint: bool
    has_healthcheck: bool


class Engine:
    def __init__(self, options: Options, cpus: int, has_bridge: bool) -> None:
        self.options, self.cpus, self._has_bridge = options, cpus, has_bridge
        self._images: dict[str, Image] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stand_in_ids: list[str] = []

    @classmethod
    async def connect(cls, options: Options) -> "Engine":
        cpus, networks = await asyncio.gather(
            docker("info", "--format={{.NCPU}}"), docker("network", "ls", "--format={{.Name}}")
        )
        engine = cls(options, int(cpus), b"bridge" in networks.split())
        for named, local in sorted(options.stand_ins.items()):
            if not (image := await _inspect(local)):
                raise TaskError(f"Docker has no image {local}, the stand-in for {named}.")
            engine._stand_in_ids += [named, image.id]
        return engine

    def gives_network(self, task: Task) -> bool:
        wanted = task.network and not self.options.no_network
        if wanted and not self._has_bridge:
            warn_once("This Docker engine has no bridge network, so every task runs without one.")
        return wanted and self._has_bridge

    async def image(self, task: Task, service: Service, version: str) -> Image:
        """Pull or build it, unless it is there. `version` is the digest of the task's files."""
        source = service.source
        if isinstance(source, str):
            tag = self.options.stand_ins.get(source, source)
        else:
            key = digest(version, service.name, *source.options, *self._stand_in_ids)
            tag = f"agent-runtime-task:{key}"
        async with self._locks[tag]:
            if not (image := self._images.get(tag) or await _inspect(tag)):
                await self._make(task, source, tag)
                if not (image := await _inspect(tag)):
                    raise TaskError(f"The image {tag} is gone.")
            self._images[tag] = image
            return image

    async def _make(self, task: Task, source: Build | str, tag: str) -> None:
        seconds = task.build_seconds * self.options.timeout_multiplier
        try:
            async with asyncio.timeout(seconds):
                if isinstance(source, str):
                    log.info("Pulling %s", tag)
                    await docker("pull", "--quiet", "--", tag)
                else:
                    log.info("Building the image of %s", task.folder.name)
                    await self._build(task, source, tag)
        except TimeoutError:
            raise TaskError(f"Getting the image took over {seconds:g} s.") from None
        except TaskError as error:
            if not re.search("pull|registry|resolve", str(error)):
                raise
            raise TaskError(
                f"{error}\nTo use a local image, add --base-image NAME=LOCAL."
            ) from None

    async def _build(self, task: Task, build: Build, tag: str) -> None:
        inside = all(
            path.resolve().is_relative_to(task.folder.resolve())
            for path in (build.context, build.dockerfile)
        )
        refuse({"a build from outside the task's folder": not inside})
        text = _NAMED_IMAGE.sub(
            lambda match: match[1] + self.options.stand_ins.get(match[2], match[2]),
            read_text(build.dockerfile),
        )
        offline = self.options.no_network or not self._has_bridge
        options = [*build.options, *["--network=none"] * offline, "--force-rm", f"--tag={tag}"]
        with tempfile.TemporaryDirectory() as folder:
            context = await in_thread(lambda: _stage(task, build, text, Path(folder, "context")))
            await docker("build", *options, "--file=-", str(context), stdin=text.encode())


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


async def _inspect(name: str) -> Image | None:
    try:
        [found] = json.loads(await docker("image", "inspect", "--", name))
    except TaskError:
        return None
    config = found.get("Config") or {}
    return Image(found["Id"], bool(config.get("Entrypoint")), bool(config.get("Healthcheck")))
