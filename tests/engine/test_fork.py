"""Local models in the children of `multiprocessing.Pool`."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from agent_runtime.errors import ModelError
from tests.engine.support import engine_of, generate, stock_greedy
from tests.real_parts import SMALL

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
import multiprocessing, sys, torch
from agent_runtime import load_model
from tests.engine.support import generate

def answer(model):
    prompt = model.tokenizer.encode("The capital of Peru is")
    tokens = generate(model.engine, prompt, 4, 'start: " Lima" | " Oslo"').tokens
    return model.tokenizer.ll_tokenizer.decode_str(tokens)

def in_child(inherit):
    return answer(model if inherit else load_model(sys.argv[1]))

torch.set_num_threads(2)
torch.ones(1 << 22).exp()  # Gives this thread an OpenMP pool, which no child can use.
model = load_model(sys.argv[1])
assert answer(model) == " Lima"
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map_async(in_child, [True, False], 1).get(120)
assert [*found, answer(model)] == [" Lima"] * 3
"""


def test_a_new_or_an_inherited_model_works_in_a_pool():
    done = subprocess.run([sys.executable, "-c", PROGRAM, SMALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def succeeds_in_a_child(check):
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # So that a hang fails the test.
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def test_a_fork_in_the_middle_of_a_request_leaves_both_processes_working(stock):
    engine, prompt = engine_of(stock, drafts=False), list(b"abc dab " * 9)
    expected, started = stock_greedy(stock, prompt, 100), threading.Event()
    run, in_pass = engine.runner.run, threading.Lock()

    def locked(segments):
        with in_pass:  # Stands for the locks inside torch.
            started.set()
            return run(segments)

    engine.runner.run = locked
    with ThreadPoolExecutor(1) as pool:
        parent = pool.submit(generate, engine, prompt, 100)
        assert started.wait(30)
        for _ in range(3):
            assert succeeds_in_a_child(lambda: generate(engine, prompt, 5).tokens == expected[:5])
        assert parent.result().tokens == expected


def test_a_child_gets_the_pins_that_were_loading(stock):
    document = list(range(200))
    generate(engine_of(stock), document, 1, pin_seconds=60)
    engine = engine_of(stock)
    assert succeeds_in_a_child(
        lambda: generate(engine, [*document, 1], 1).finished.cached_tokens == 200
    )


def test_an_inherited_model_on_a_gpu_raises_at_once(llama):
    engine = engine_of(llama)
    engine.runner.model.device = torch.device("cuda")

    def refuses():
        with pytest.raises(ModelError, match="'spawn'"):
            generate(engine, b"abc")
        return True

    assert succeeds_in_a_child(refuses)
