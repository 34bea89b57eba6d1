"""A session's attachments, which each container that it gets must hold."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_runtime._utils.files import stamp
from agent_runtime._utils.portal import in_thread
from agent_runtime.errors import SandboxError
from agent_runtime.sandbox.archive import own_name, pack
from agent_runtime.sandbox.pool import SandboxState
from agent_runtime.sandbox.settings import ATTACHMENTS


@dataclass(frozen=True)
class _Version:
    source: Path
    name: str
    stamp: tuple[int, int]


class SessionAttachments:
    """Copies attachments into a session's container, and again into any that replaces it."""

    def __init__(self) -> None:
        self._places: dict[_Version, str] = {}

    async def add(self, box: SandboxState, sources: Sequence[Path]) -> list[str]:
        """Where each is in the sandbox. One that is there already, unchanged, keeps its place."""
        async with box.attaching:
            versions = [_version(source) for source in sources]
            for version in versions:
                if version not in self._places:
                    place = self._free_place(version.name)
                    await _copy(box, version, place)
                    self._places[version] = place
            return [f"{ATTACHMENTS}/{self._places[version]}" for version in versions]

    async def restore(self, box: SandboxState) -> None:
        """Copy in what a new container lacks."""
        async with box.attaching:
            for version, place in list(self._places.items()):
                if place not in box.attached:
                    try:
                        await _copy(box, version, place)
                    except SandboxError:
                        box.attached.add(place)  # Told once, and tried again in the next container.
                        box.remarks.append(f"{ATTACHMENTS}/{place} could not be put back.")

    def _free_place(self, name: str) -> str:
        """The name itself, or else the name in a numbered folder."""
        taken = {place.partition("/")[0] for place in self._places.values()}
        places = itertools.chain([name], (f"{number}/{name}" for number in itertools.count(2)))
        return next(place for place in places if place.partition("/")[0] not in taken)


def _version(source: Path) -> _Version:
    if not (found := stamp(source)):
        raise SandboxError(f"Cannot copy {source}: it cannot be read.")
    return _Version(source.resolve(), own_name(source), found)


async def _copy(box: SandboxState, version: _Version, place: str) -> None:
    source = version.source
    if stamp(source) != version.stamp:
        raise SandboxError(f"{source} has changed since it was attached.")
    if not (attach := box.container.launch.attach):
        raise SandboxError("A container that the sandbox did not start takes no attachments.")
    await attach(await in_thread(lambda: pack(source, place, attached=True)))
    box.attached.add(place)
    await box.files.link(f"{ATTACHMENTS}/{place}")
