import copy
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.retrieval.embeddings import DEFAULT_EMBEDDER, load_embedder
from agent_runtime.retrieval.vector_cache import VectorCache
from agent_runtime.tools.index import ToolIndex

SECOND_START = """
import sys
from agent_runtime.tools.index import ToolIndex
assert not {"torch", "faiss", "sentence_transformers"} & set(sys.modules)
from agent_runtime.retrieval.embeddings import load_embedder

network, batches = [], []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        network.append(arguments)
        raise OSError("no network in this test")
sys.addaudithook(refuse)
embedder = load_embedder()
embedder.model[0].register_forward_hook(lambda *_: batches.append(1))
embedder.documents(["one", "two"])
assert (network, batches) == ([], [])
def ping() -> None: ...
assert ToolIndex([ping]).search("anything", 1) and batches
"""

WRITER = """
import sys
from agent_runtime.retrieval.vector_cache import VectorCache
for n in range(40):
    VectorCache("model").write({f"{sys.argv[1]}{n}": bytes([n]) * 1536, "both": b"same"})
"""


def test_a_second_process_is_silent_offline_and_embeds_nothing():
    load_embedder().documents(["one", "two"])
    done = subprocess.run([sys.executable, "-c", SECOND_START], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_only_new_texts_are_embedded(embedded):
    first = load_embedder().documents(["one", "two", "one"])
    assert len(embedded) == 2
    second = load_embedder().documents(["two", "three", "one"])
    assert len(embedded) == 3
    assert np.array_equal(second[[2, 0, 2]], first)


def test_a_model_is_loaded_once():
    unheld = weakref.ref(load_embedder())
    embedder = load_embedder(DEFAULT_EMBEDDER)
    assert embedder is unheld()
    assert load_embedder(embedder.model) is embedder


def test_the_cache_follows_the_weights_and_not_the_name(tmp_path, embedded):
    original = load_embedder().documents(["one"])
    load_embedder().model.save(str(tmp_path / "model"), create_model_card=False)
    saved = load_embedder(tmp_path / "model")
    assert saved.model is not load_embedder().model
    assert saved.cache.read(["one"]) == {"one": original.tobytes()}

    tuned = copy.deepcopy(saved.model)
    next(tuned.parameters()).data *= 2
    assert not np.allclose(load_embedder(tuned).documents(["one"]), original, atol=1e-3)


def test_a_missing_model_says_what_to_do(tmp_path, capfd):
    for source in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ModelError, match="set embedder to the folder") as error:
            load_embedder(source)
        assert str(source) in str(error.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("source", [3, ""])
def test_other_things_are_not_embedders(source):
    with pytest.raises(ConfigError, match="embedder"):
        load_embedder(source)


def test_damage_never_gives_a_wrong_vector_and_heals(home):
    rng, cache = random.Random(0), VectorCache("model")
    vectors = {f"text {n}": rng.randbytes(1536) for n in range(12)}
    cache.write(vectors)
    file = home / "embeddings" / "model.sqlite"
    intact = file.read_bytes()
    for _ in range(50):
        at = rng.choice([rng.randrange(120), rng.randrange(3950, 4096), rng.randrange(len(intact))])
        junk = rng.randbytes(rng.choice([1, 50, 5000]))
        file.write_bytes(intact[:at] + rng.choice([b"", junk + intact[at + len(junk) :]]))
        assert cache.read(list(vectors)).items() <= vectors.items()
        for _ in range(2):  # The first write may be the one that finds the damage.
            cache.write(vectors)
            cache.read(list(vectors))
        assert cache.read(list(vectors)) == vectors


def test_an_unusable_home_only_turns_the_cache_off(home, tools):
    home.write_text("not a folder")
    assert ToolIndex(tools).search("weather", 1) == tools[:1]


def test_two_processes_write_at_once():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    expected = {f"{name}{n}": bytes([n]) * 1536 for name in "ab" for n in range(40)}
    assert VectorCache("model").read(list(expected)) == expected
