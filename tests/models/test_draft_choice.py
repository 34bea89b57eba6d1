"""Which draft model `load_model` picks, and when it may use the network for it."""

from pathlib import Path

import pytest

from agent_runtime import ModelError, load_model
from agent_runtime.models import load
from agent_runtime.models.local import hub
from tests.real_parts import LARGE, SMALL


@pytest.fixture
def drafts_for(monkeypatch):
    """Gives the draft models' folders, and what was downloaded."""

    def drafts_for(cached, *, on_hub=(LARGE, SMALL), **options):
        downloads = []

        def find_model(name):
            if name not in cached:
                downloads.append(name)
                if name not in on_hub:
                    raise ModelError("offline")
            return Path(name)

        for module in (hub, load):
            monkeypatch.setattr(module, "cached_model", lambda n: Path(n) if n in cached else None)
            monkeypatch.setattr(module, "find_model", find_model)
        monkeypatch.setattr(load, "_load", lambda name, folder, drafts, options: drafts)
        drafts = load_model(LARGE, device="cpu", **options)
        return {folder.as_posix() for folder in drafts.values()}, downloads

    return drafts_for


def test_it_is_downloaded_with_its_model(drafts_for):
    assert drafts_for([]) == ({SMALL}, [LARGE, SMALL])


def test_a_cached_model_needs_no_network(drafts_for):
    assert drafts_for([LARGE]) == (set(), [])
    assert drafts_for([LARGE, SMALL]) == ({SMALL}, [])


def test_a_failed_download_does_not_fail_the_load(drafts_for):
    assert drafts_for([], on_hub=[LARGE]) == (set(), [LARGE, SMALL])


@pytest.mark.parametrize(
    "options", [{"draft_model": False}, {"drafts": False}, {"quantize": "int4"}]
)
def test_it_can_be_left_out(drafts_for, options):
    assert drafts_for([], **options) == (set(), [LARGE])


def test_a_named_one_comes_first(drafts_for):
    assert drafts_for([LARGE, SMALL, "a/b"], draft_model={"code": "a/b"}) == ({"a/b"}, [])
