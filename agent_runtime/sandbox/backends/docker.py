"""The Docker back end.

It drives the `docker` command, which already speaks every kind of DOCKER_HOST and context. That
command also outlives a killed owner just long enough to have its container removed.
"""

import json
import os
import shutil
from functools import partial

from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox import guest
from agent_runtime.sandbox.backends.container import Container, Launch
from agent_runtime.sandbox.host import BackendUnavailable, build, digest, probe, run, warn_once
from agent_runtime.sandbox.output import Capture
from agent_runtime.sandbox.settings import ATTACHMENTS, NOBODY, WORKSPACE, SandboxSettings

LABEL = "agent-runtime.owner"
_LIMITS = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "processes"}
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
# The client would copy in the proxies of its configuration, with their passwords.
NO_PROXIES = dict.fromkeys([*_PROXIES, *map(str.upper, _PROXIES)], "")
# Owns the attachments. The code runs as another user, with no capability to override that.
_KEEPER = NOBODY - 1


class Docker:
    name = "docker"

    def __init__(self) -> None:
        if not shutil.which("docker"):
            raise BackendUnavailable(
                "Docker is not installed: see https://docs.docker.com/get-docker."
            )
        ok, text = probe("docker", "info", "--format", "{{json .}}")
        self._info = json.loads(text) if ok else {}
        if not self._info.get("ServerVersion"):
            if "permission denied" in text.lower():
                raise BackendUnavailable(
                    "You may not use the Docker engine: join the `docker` group."
                )
            at = f" at {host}" if (host := os.environ.get("DOCKER_HOST")) else ""
            raise BackendUnavailable(
                f"No Docker engine answers{at}: start it, or correct DOCKER_HOST."
            )
        self.version = f"Docker {self._info['ServerVersion']}"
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
        if image := settings.image or named:
            if not await _exists(image):
                await build(f"Pulling the image {image}", "docker", "pull", "--", image)
        else:
            image = await _default_image(settings.base_image)
        self._image = await _with_packages(image, settings.packages) if settings.packages else image

    def start(self, settings: SandboxSettings, name: str) -> Container:
        uid, gid = self._user(settings)
        scratch = f"rw,exec,nosuid,nodev,size={settings.scratch},uid={uid},gid={gid}"
        kept = f"rw,exec,nosuid,nodev,size={settings.scratch},uid={_KEEPER},mode=755"
        options = [
            *("--rm", "--interactive", "--init=false", "--no-healthcheck", "--log-driver=none"),
            *(f"--name={name}", f"--label={LABEL}={os.getpid()}", f"--workdir={WORKSPACE}"),
            *(f"--user={uid}:{gid}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--memory={settings.memory}", f"--memory-swap={settings.memory}"),
            *(f"--pids-limit={settings.processes}", "--ulimit=core=0"),
            *("--read-only", f"--tmpfs=/tmp:{scratch}", f"--tmpfs={ATTACHMENTS}:{kept}"),
            *(f"--env={key}={value}" for key, value in (NO_PROXIES | settings.environment).items()),
        ]
        if "CPU" not in self.unenforced:
            options.append(f"--cpus={min(settings.cpus, self._info['NCPU']):.3f}")
        if not settings.network:
            options.append("--network=none")
        if settings.runtime:
            options.append(f"--runtime={settings.runtime}")
        if settings.workspace:
            source = str(settings.workspace).replace('"', '""')  # The option is a line of CSV.
            mount = f'type=bind,"source={source}",target={WORKSPACE}'
            options.append(f"--mount={mount}{',readonly' if settings.read_only else ''}")
        else:
            options.append(f"--tmpfs={WORKSPACE}:{scratch}")
        boot = ["--entrypoint=sh", "--", self._image, "-c", guest.script("boot.sh")]
        launch = Launch(
            ["docker", "run", *options, *boot],
            enter=["docker", "exec", "--interactive", name],
            remove=["docker", "rm", "--force", "--volumes", name],
            attach=partial(_attach, name),
        )
        return Container(launch, settings.processes)

    def _user(self, settings: SandboxSettings) -> tuple[int, int]:
        if not settings.workspace:
            return NOBODY, NOBODY
        # New files must belong to the user, who is root in the eyes of a rootless engine.
        rootless = "name=rootless" in (self._info.get("SecurityOptions") or ())
        return (0, 0) if rootless else (os.getuid(), os.getgid())


async def _attach(name: str, archive: bytes) -> None:
    script = f"umask 022; head -c {len(archive)} | tar -xof -"
    enter = ["docker", "exec", "--interactive", f"--user={_KEEPER}", f"--workdir={ATTACHMENTS}"]
    if await run([*enter, name, "sh", "-c", script], said := Capture(300), stdin=archive):
        raise SandboxError(
            f"An attachment could not be copied to the sandbox: {said.text().strip()} "
            "If space ran out, raise scratch."
        )


async def _inspect(image: str, field: str) -> str | None:
    command = ("docker", "image", "inspect", "--format", f"{{{{.{field}}}}}", "--", image)
    ok, text = await in_thread(partial(probe, *command))
    return text.strip() if ok else None


async def _exists(image: str) -> bool:
    return await _inspect(image, "Id") is not None


async def _default_image(base: str | None) -> str:
    base = base or os.environ.get("AGENT_RUNTIME_BASE_IMAGE")
    inputs = guest.source("Dockerfile"), guest.source("requirements.txt"), base or ""
    options = [f"--build-arg=BASE={base}"] if base else []
    return await _built("Building the sandbox image", digest(*inputs), *options, str(guest.FOLDER))


async def _with_packages(image: str, packages: tuple[str, ...]) -> str:
    pip = ["python3", "-m", "pip", "install", "--no-cache-dir", "--progress-bar=off", *packages]
    command = ["env", "PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_ROOT_USER_ACTION=ignore", *pip]
    dockerfile = f"FROM {image}\nUSER root\nRUN {json.dumps(command)}\n"
    key = digest(dockerfile, await _inspect(image, "Id") or "")
    return await _built(f"Adding {', '.join(packages)} to the image", key, "-", stdin=dockerfile)


async def _built(what: str, key: str, *options: str, stdin: str = "") -> str:
    tag = f"agent-runtime-sandbox:{key}"
    if not await _exists(tag):
        await build(what, "docker", "build", "--force-rm", f"--tag={tag}", *options, stdin=stdin)
    return tag
