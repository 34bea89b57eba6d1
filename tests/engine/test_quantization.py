import os
import subprocess
import sys

import pytest
import torch

from agent_runtime.engine import model_loader
from agent_runtime.engine.layers import quantization
from agent_runtime.engine.model_loader import load_checkpoint, pick_device
from agent_runtime.errors import ConfigError, ModelError
from tests.engine.support import VOCABULARY
from tests.real_parts import random_model

CPU, PROBE = torch.device("cpu"), list(range(40))
ALL = dict.fromkeys(quantization.candidates(CPU, "int4") + quantization.candidates(CPU, "draft"))
WORKING = [kernel for kernel in ALL if kernel.works()]
has_int8 = pytest.mark.skipif(not any(k.name == "int8" for k in WORKING), reason="needs VNNI")


@pytest.fixture
def folder(tmp_path, llama):
    llama.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def kernel_for(folder, quantize="auto"):
    return load_checkpoint(folder, PROBE, CPU, quantize).model.quant_method.name


@pytest.mark.parametrize("kernel", WORKING, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("shape", [(1, 64, 64), (3, 576, 257), (7, 96, 1040), (70, 576, 257)])
def test_products_are_close_despite_outliers(kernel, shape):
    torch.manual_seed(0)
    x, weight = torch.randn(shape[:2]), torch.randn(shape[2], shape[1])
    x[:, 3] *= 40
    product = kernel.linear(kernel.encode(weight).pop)(x.to(kernel.dtype)).float()
    error = (product - x @ weight.T).norm() / (x @ weight.T).norm()
    assert error < (0.12 if kernel.name == "int4" else 0.02)


@pytest.mark.parametrize("kernel", WORKING, ids=lambda kernel: kernel.name)
def test_zeros_stay_zeros(kernel):
    product = kernel.linear(kernel.encode(torch.zeros(64, 64)).pop)
    assert product(torch.zeros(2, 64, dtype=kernel.dtype)).abs().max() < 1e-6


@has_int8
@pytest.mark.parametrize("bf16", [True, False])
def test_a_draft_model_gets_its_own_kernel_with_or_without_bf16(folder, monkeypatch, bf16):
    monkeypatch.setattr(quantization, "has_fast_bf16", lambda: bf16)
    assert kernel_for(folder, "draft") == "int8-draft"


@has_int8
def test_a_missing_kernel_gives_way_to_the_next(folder, monkeypatch, caplog):
    assert kernel_for(folder) == "int8"
    monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    assert kernel_for(folder) in ("bf16", "fp32")
    assert "int8 kernel is missing" in caplog.text


@has_int8
def test_an_inaccurate_kernel_gives_way_to_the_next(folder, monkeypatch, caplog, home):
    encode = quantization.Int8.encode
    monkeypatch.setattr(
        quantization.Int8, "encode", lambda k, w: encode(k, -w if k.name == "int8" else w)
    )
    assert kernel_for(folder) == "int8-narrow"
    assert "int8 kernel differs from transformers" in caplog.text
    assert len(list((home / "weights").iterdir())) == 1


@has_int8
def test_a_cpu_without_vnni_gets_weights_that_cannot_overflow(folder):
    code = (
        "import pathlib, sys, torch; from agent_runtime.engine.model_loader import load_checkpoint;"
        "loaded = load_checkpoint(pathlib.Path(sys.argv[1]), [*range(40)], "
        "torch.device('cpu'), 'auto');"
        "print(loaded.model.quant_method.name)"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run(
        [sys.executable, "-c", code, folder], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "int8-narrow", done.stderr


@pytest.mark.parametrize("quantize", ["auto", "int4"])
def test_a_second_start_never_loads_the_stock_weights(folder, monkeypatch, quantize):
    first = load_checkpoint(folder, PROBE, CPU, quantize)
    if not first.model.quant_method.quantised:
        pytest.skip("no quantised kernel works on this CPU")
    monkeypatch.delattr(model_loader._Checkpoint, "_original")
    assert load_checkpoint(folder, PROBE, CPU, quantize).divergence == pytest.approx(
        first.divergence
    )


@has_int8
@pytest.mark.parametrize("change", ["truncated", "overwritten", "new weights"])
def test_stale_or_damaged_quantised_weights_are_made_again(folder, home, change):
    first = load_checkpoint(folder, PROBE, CPU, "auto")
    [file] = (home / "weights").iterdir()
    sound = file.read_bytes()
    if change == "new weights":
        random_model("llama", VOCABULARY, initializer_range=0.07).save_pretrained(folder)
    else:
        file.write_bytes(sound[:-50_000] + b"\x7f" * 50_000 * (change == "overwritten"))
    second = load_checkpoint(folder, PROBE, CPU, "auto")
    assert second.model.quant_method.name == "int8"
    assert (
        (file.read_bytes() == sound)
        == (second.fingerprint == first.fingerprint)
        == (change != "new weights")
    )


def test_missing_weights_are_not_made_up(folder):
    from safetensors.torch import load_file, save_file

    tensors = {
        k: v.clone() for k, v in load_file(folder / "model.safetensors").items() if "1.mlp" not in k
    }
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(ModelError, match="lacks weights"):
        kernel_for(folder)


def test_devices():
    with pytest.raises(ConfigError, match="'gpu'"):
        pick_device("gpu")
    with pytest.raises(ConfigError, match="CPU only"):
        quantization.candidates(torch.device("cuda"), "int8")
    assert quantization.candidates(torch.device("cuda"), "auto")[0].graphs
    assert not quantization.candidates(torch.device("mps"), "auto")[0].graphs
