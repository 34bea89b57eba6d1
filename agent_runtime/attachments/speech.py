"""Speech to text, through Whisper."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime._utils.quiet import quiet
from agent_runtime.errors import ConfigError, ModelError
from agent_runtime.models.local.hub import find_model

Samples = NDArray[np.int16]

RATE = 16_000
DEFAULT_WHISPER = "openai/whisper-base"

_WINDOW = 30 * RATE  # What Whisper hears at once.
_STEP = RATE // 10
_SILENCE = 10  # -70 dB.
_STEADY = 1.3  # The loudest step over the quietest.

_whisper = threading.Lock()


def transcribe(pieces: Iterable[Samples]) -> tuple[str, float]:
    """Lines that each start with their time, and the length of the sound in seconds."""
    lines, heard = [], 0
    for window in _windows(pieces):
        if _may_be_speech(window):
            # Whisper dates a first phrase at 0, however long the silence before it.
            lead = max(0, int((_loudness(window) > _SILENCE).argmax()) - 2) * _STEP
            with _whisper:
                name = os.environ.get("AGENT_RUNTIME_WHISPER") or DEFAULT_WHISPER
                phrases = _phrases(*_load(name), window[lead:])
            start = (heard + lead) / RATE
            lines += [f"[{_clock(start + second)}] {text}\n" for second, text in phrases]
        heard += len(window)
    return "".join(lines), heard / RATE


def _windows(pieces: Iterable[Samples]) -> Iterator[Samples]:
    """Stretches that Whisper can take, each ending in a pause so that no word is cut."""
    held = bytearray()
    for piece in pieces:
        held += piece.tobytes()
        while len(held) > _WINDOW * 2:
            window = np.frombuffer(held[: _WINDOW * 2], np.int16)
            pauses = np.convolve(_loudness(window[-8 * RATE :]), np.ones(3), "valid")
            cut = _WINDOW - (int(pauses[::-1].argmin()) + 1) * _STEP - _STEP // 2
            yield window[:cut]
            del held[: cut * 2]
    yield np.frombuffer(held, np.int16)


def _loudness(samples: Samples) -> NDArray[np.float64]:
    steps = samples[: len(samples) // _STEP * _STEP].reshape(-1, _STEP)
    return np.asarray(steps.std(axis=1))


def _may_be_speech(samples: Samples) -> bool:
    """Whether the loudness varies. Whisper invents words for silence, hiss or hum."""
    loudness = _loudness(samples)
    return bool(len(loudness) and loudness.max() > max(_SILENCE, _STEADY * loudness.min()))


def _phrases(processor: Any, model: Any, window: Samples) -> list[tuple[float, str]]:
    import torch

    inputs = processor.feature_extractor(
        window / np.float32(32768),
        sampling_rate=RATE,
        return_attention_mask=True,
        return_tensors="pt",
    ).to(model.device, model.dtype)
    settings = model.generation_config
    with torch.inference_mode():
        # The first token is the language, or else the no-speech token. transformers ignores that
        # token when the words are confident, but Whisper is confident of what it invents for noise.
        start = torch.tensor([[settings.decoder_start_token_id]], device=model.device)
        first = model(inputs.input_features, decoder_input_ids=start).logits[0, 0]
        if first.argmax() == settings.no_timestamps_token_id - 1:
            return []
        languages = getattr(settings, "lang_to_id", None)
        spoken = languages and {"language": max(languages, key=lambda tag: first[languages[tag]])}
        [segments] = model.generate(
            **inputs,
            **spoken or {},
            return_timestamps=True,
            return_segments=True,
            # Sample only to escape a repetition loop, seen as text that compresses well.
            temperature=(0.0, 0.4, 0.8),
            compression_ratio_threshold=1.35,
        )["segments"]
    phrases = []
    for segment in segments:
        begin, end = float(segment["start"]), float(segment["end"])
        text = processor.tokenizer.decode(
            segment["tokens"], skip_special_tokens=True, clean_up_tokenization_spaces=False
        ).strip()
        sound = window[int(max(0, begin - 0.5) * RATE) : int(end * RATE)]
        if text and _may_be_speech(sound):
            phrases.append((begin, text))
    return phrases


@cache
def _load(name: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoConfig, WhisperForConditionalGeneration, WhisperProcessor

    # transformers' own Whisper code causes this warning.
    logging.getLogger("transformers.generation.utils").addFilter(
        lambda record: "begin_suppress_tokens" not in record.getMessage()
    )
    advice = "Set AGENT_RUNTIME_WHISPER to the folder or the Hugging Face id of a Whisper model."
    try:
        folder = find_model(name)
        if AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type != "whisper":
            raise ModelError(f"{name} is not a Whisper model.")
        with quiet():
            model: Any = WhisperForConditionalGeneration.from_pretrained(
                folder, dtype=torch.float32
            )
            processor = WhisperProcessor.from_pretrained(folder)
    except Exception as error:  # Each library has its own types for a damaged file.
        raise ConfigError(f"Cannot transcribe speech: {error} {advice}") from error
    return processor, model.to("cuda" if torch.cuda.is_available() else "cpu")


def _clock(second: float) -> str:
    minutes, seconds = divmod(int(second), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
