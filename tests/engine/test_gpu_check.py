"""`evals.gpu`, on the CPU."""

import pytest
import torch

from agent_runtime.engine.kv_cache import manager
from agent_runtime.engine.layers.quantization import Unquantized
from evals import gpu


@pytest.mark.parametrize("broken", [False, True])
def test_the_check_fails_only_if_a_path_is_wrong(tmp_path, monkeypatch, capsys, broken):
    if broken:  # Pages come back from a pin or a slower tier empty.
        monkeypatch.setattr(manager, "unpack", lambda copy, page: None)
    monkeypatch.setattr("agent_runtime.engine.build.keep_freed_memory", lambda: None)
    model = gpu.random_model("llama", gpu.TINY, torch.device("cpu"), tmp_path / "model")
    kernel = Unquantized("fp32", torch.float32)
    assert gpu.check(model, tmp_path / "model", kernel, small=True) != broken
    assert " disk " in capsys.readouterr().out
