"""The Docker back end, which also serves Podman's compatible socket."""

import json
import os
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from docker.types import LogConfig, Mount, Ulimit

from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.container import Container, Launch
from agent_runtime.sandbox.backends.docker_client import DockerClient, DockerStream
from agent_runtime.sandbox.host import digest, progress, warn_once
from agent_runtime.sandbox.output import Capture
from agent_runtime.sandbox.settings import ATTACHMENTS, NOBODY, WORKSPACE, SandboxSettings
from agent_runtime.sandbox.workspace import workspace_user

_LIMITS = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "processes"}
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
# The SDK would copy in the proxies of its configuration, with their passwords, and Podman its own.
NO_PROXIES = dict.fromkeys([*_PROXIES, *map(str.upper, _PROXIES)], "")
# The code runs as another user, with no capability that would let it change this user's files.
_ATTACHMENTS_OWNER = NOBODY - 1


class Docker:
    """Runs each sandbox in a locked-down container of a Docker engine."""

    name = "docker"

    def __init__(self) -> None:
        self._client = DockerClient()
        self._info = self._client.info
        self._podman = "BuildahVersion" in self._info  # Its tmpfs mounts always belong to root.
        self.version = f"{'Podman' if self._podman else 'Docker'} {self._info['ServerVersion']}"
        self.unenforced = tuple(name for key, name in _LIMITS.items() if not self._info.get(key))
        self._image = ""

    async def prepare(self, settings: SandboxSettings) -> None:
        runtimes = self._info.get("Runtimes") or {}
        if settings.runtime and settings.runtime not in runtimes:
            raise SandboxError(
                f"Docker has no runtime {settings.runtime!r}. Install it, or name one of: "
                f"{', '.join(sorted(runtimes))}."
            )
        if self.unenforced:
            warn_once(f"This Docker engine cannot limit: {', '.join(self.unenforced)}.")
        named = None if settings.base_image else os.environ.get("AGENT_RUNTIME_IMAGE")
        if not (image := settings.image or named):
            image = await self._default_image(settings.base_image)
        elif not await self._client.inspect_image(image):
            with progress(f"Pulling the image {image}") as report:
                await self._client.pull(image, report)
        if settings.packages:
            image = await self._with_packages(image, settings.packages)
        self._image = image

    def start(self, settings: SandboxSettings, name: str) -> Container:
        @asynccontextmanager
        async def connect() -> AsyncIterator[DockerStream]:
            client, boot = self._client, ["-c", guest.script("boot.sh")]
            async with client.container(name, self._image, boot, **self._options(settings)):
                with closing(await client.attach(name)) as stream:
                    await client.start(name)
                    yield stream

        launch = Launch(
            connect, exec=partial(self._client.exec, name), attach=partial(self._attach, name)
        )
        return Container(launch, settings.processes)

    def _options(self, settings: SandboxSettings) -> dict[str, Any]:
        uid, gid = self._user(settings)
        tmpfs = f"rw,exec,nosuid,nodev,size={settings.scratch}"
        scratch = f"{tmpfs},mode=1777" if self._podman else f"{tmpfs},uid={uid},gid={gid}"
        owner = "" if self._podman else f",uid={_ATTACHMENTS_OWNER}"
        options: dict[str, Any] = {
            "entrypoint": ["sh"],
            "working_dir": WORKSPACE,
            "environment": NO_PROXIES | settings.environment,
            "stdin_open": True,
            "auto_remove": True,
            "init": False,
            "healthcheck": {"test": ["NONE"]},
            "log_config": LogConfig(type="none"),
            "user": f"{uid}:{gid}",
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "mem_limit": settings.memory,
            "memswap_limit": settings.memory,
            "pids_limit": settings.processes,
            "ulimits": [Ulimit(name="core", soft=0, hard=0)],
            "network_mode": None if settings.network else "none",
            "runtime": settings.runtime,
            "read_only": True,
            "tmpfs": {"/tmp": scratch, ATTACHMENTS: f"{tmpfs}{owner},mode=755"},
        }
        if self._podman:  # It raises these by default, which fails where it lacks the privilege.
            for name, kind in ("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC):
                hard = resource.getrlimit(kind)[1]
                limit = hard if 0 < hard < 1 << 15 else 1 << 15
                options["ulimits"].append(Ulimit(name=name, soft=limit, hard=limit))
        if "CPU" not in self.unenforced:
            options["nano_cpus"] = int(min(settings.cpus, self._info["NCPU"]) * 1e9)
        if settings.workspace:
            source = str(settings.workspace)
            options["mounts"] = [Mount(WORKSPACE, source, "bind", read_only=settings.read_only)]
        else:
            options["tmpfs"][WORKSPACE] = scratch
        return options

    def _user(self, settings: SandboxSettings) -> tuple[int, int]:
        if not settings.workspace:
            return NOBODY, NOBODY
        # A rootless engine maps its containers' root to the ordinary user who runs it.
        rootless = "name=rootless" in (self._info.get("SecurityOptions") or ())
        return (0, 0) if rootless else workspace_user(settings.workspace)

    async def _attach(self, name: str, archive: bytes) -> None:
        argv, said = ["sh", "-c", f"umask 022; head -c {len(archive)} | tar -xof -"], Capture(300)
        options = {"user": "0" if self._podman else str(_ATTACHMENTS_OWNER), "workdir": ATTACHMENTS}
        if await self._client.exec(name, argv, archive, said.add, said.add, **options):
            raise SandboxError(
                f"An attachment could not be copied to the sandbox: {said.text().strip()} "
                "If space ran out, raise scratch."
            )

    async def _default_image(self, base: str | None) -> str:
        base = base or os.environ.get("AGENT_RUNTIME_BASE_IMAGE")
        dockerfile = guest.source("Dockerfile")
        key = digest(dockerfile, guest.source("requirements.txt"), base or "")
        tag = f"agent-runtime-sandbox:{key}"
        if not await self._client.inspect_image(tag):
            arguments = {"BASE": base} if base else {}
            with progress("Building the sandbox image") as report:
                await self._client.build(tag, dockerfile, guest.FOLDER, report, arguments=arguments)
        return tag

    async def _with_packages(self, image: str, packages: tuple[str, ...]) -> str:
        pip = ["python3", "-m", "pip", "install", "--no-cache-dir", "--progress-bar=off", *packages]
        command = ["env", "PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_ROOT_USER_ACTION=ignore", *pip]
        dockerfile = f"FROM {image}\nUSER root\nRUN {json.dumps(command)}\n"
        base = await self._client.inspect_image(image) or {}
        tag = f"agent-runtime-sandbox:{digest(dockerfile, base.get('Id', ''))}"
        if not await self._client.inspect_image(tag):
            with progress(f"Adding {', '.join(packages)} to the image") as report:
                await self._client.build(tag, dockerfile, None, report)
        return tag
