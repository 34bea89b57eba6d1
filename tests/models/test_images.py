"""Images through `LocalModel` and `Agent`, on a random Qwen3.5 with its real template."""

import asyncio
import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
import torch
from transformers import AutoTokenizer, Qwen3_5ForConditionalGeneration
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from agent_runtime import Agent, load_model
from agent_runtime.engine.models.qwen3_5_vision import VisionEncoder
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Image,
    Prompt,
    ToolResultsMessage,
    UserMessage,
)
from agent_runtime.models.formats import pick_dialect
from agent_runtime.models.local.encoder import PromptEncoder
from agent_runtime.models.local.images import PAD, ImageProcessor, find_image_processor
from agent_runtime.models.model import GenerationParams
from agent_runtime.tools.tool import ToolOutput
from tests.engine.support import record_choices

VIDEO = "<|video_pad|>"


def noise(seed, width=330, height=220):
    return PIL.Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), "B")
    )


def saved(pixels, kind="PNG", second=None, **options):
    pixels.save(file := io.BytesIO(), kind, **options)
    return Image(file.getvalue(), f"image/{kind.lower()}", second)


ONE, TWO, THREE = noise(1), noise(2), noise(3, 40, 90)


@pytest.fixture(scope="module")
def folder(parts):
    return parts.folder("qwen3_5_nothink", "qwen3_5")


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder, quantize=None, device="cpu")


@pytest.fixture(scope="module")
def image_processor(folder):
    return ImageProcessor(folder, 1024)


class Stock:
    """What transformers' processor and model do. The processor itself needs torchvision."""

    def __init__(self, folder):
        self.model = Qwen3_5ForConditionalGeneration.from_pretrained(folder)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.processor = Qwen2VLImageProcessorPil.from_pretrained(folder)

    def render(self, chat, **options):
        return self.tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True, **options
        )

    @torch.inference_mode()
    def next_logits(self, text, images, frames=()):
        inputs = dict(self.processor(images, return_tensors="pt"))
        grids = {PAD: inputs["image_grid_thw"]}
        if frames:  # A video that shows each frame twice has the patches of those images.
            video = self.processor(frames, return_tensors="pt")
            grids[VIDEO] = video["image_grid_thw"]
            inputs["pixel_values_videos"] = video["pixel_values"]
            inputs["video_grid_thw"] = grids[VIDEO][:1] * torch.tensor([len(frames), 1, 1])
        for pad, grid in grids.items():
            first, *rest = text.split(pad)
            text = first + "".join(
                pad * (g.prod() // 4) + t for g, t in zip(grid, rest, strict=True)
            )
        ids = self.tokenizer(text, return_tensors="pt").input_ids
        image, video = (ids == self.tokenizer.convert_tokens_to_ids(pad) for pad in (PAD, VIDEO))
        output = self.model(ids, mm_token_type_ids=image + 2 * video, logits_to_keep=1, **inputs)
        return output.logits[0, 0], (ids.numel(), image.sum(), video.sum())


@pytest.fixture(scope="module")
def stock(folder):
    return Stock(folder)


def turn(model, *messages):
    return asyncio.run(
        model.generate(Prompt("", (), messages), GenerationParams(max_tokens=1), lambda _: None)
    )


def content(text, images=1):
    return [{"type": "image"}] * images + [{"type": "text", "text": text}]


def test_images_and_frames_give_the_stock_logits(model, stock, monkeypatch):
    choices = record_choices(monkeypatch)
    media = (saved(ONE), saved(THREE), saved(TWO, second=0), saved(ONE, second=2.54))
    usage = turn(model, UserMessage("Earlier."), UserMessage("What?", media=media)).usage
    video = "".join(f"<{t} seconds><|vision_start|>{VIDEO}<|vision_end|>" for t in (0.0, 2.5))
    chat = [{"role": "user", "content": content("Earlier.\n\n", 0) + content(video + "What?", 2)}]
    logits, counts = stock.next_logits(stock.render(chat), [ONE, THREE], [TWO, ONE])
    [[seen]] = choices.values()
    torch.testing.assert_close(seen, logits, atol=3e-4, rtol=1e-3)
    assert (usage.input_tokens, usage.image_tokens, usage.video_tokens) == counts


def test_an_agent_shows_what_its_tool_returns(model, stock, monkeypatch):
    def look() -> ToolOutput:
        """Takes a photo."""
        return ToolOutput("Taken.", (saved(ONE),))

    choices, prompts, generate = record_choices(monkeypatch), [], model.generate
    monkeypatch.setattr(model, "generate", lambda p, *a: prompts.append(p) or generate(p, *a))
    options = {"tool_choice": "required", "max_steps": 2, "max_parallel_calls": 1}
    with Agent(model, [look], output_type=bool, **options) as agent:
        result = agent.run("Look.")
    asked = [{"type": "function", "function": {"name": "look", "arguments": {}}}]
    chat = [
        {"role": "system", "content": prompts[1].instructions},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "", "tool_calls": asked},
        {"role": "tool", "content": content(result.calls[0].report)},
    ][not prompts[1].instructions :]
    text = stock.render(chat, tools=[model.dialect.describe(prompts[1].tools[0])])
    logits, (_, image_tokens, _) = stock.next_logits(text, [ONE])
    torch.testing.assert_close([*choices.values()][-1][0], logits, atol=3e-4, rtol=1e-3)
    assert result.usage.image_tokens == image_tokens


def test_the_same_pixels_share_the_cache_and_others_never_do(model):
    first = turn(model, UserMessage("Cache?", media=(saved(TWO),))).usage
    for image, shares in ((saved(noise(9)), False), (saved(TWO, "BMP"), True)):
        later = turn(
            model,
            UserMessage("Cache?", media=(image,)),
            AssistantMessage("Yes."),
            UserMessage("Why?"),
        ).usage
        assert later.cached_tokens >= first.input_tokens if shares else later.cached_tokens < 5


def test_a_pin_holds_its_image(model):
    start = UserMessage("Pinned ", media=(saved(noise(7)),))
    asyncio.run(model.pin(Prompt("", (), (start,)), 60))
    assert turn(model, UserMessage("Pinned down?", media=start.media)).usage.cached_tokens > 70


def test_counting_is_the_same_on_any_thread_and_never_runs_the_tower(model, monkeypatch):
    monkeypatch.delattr(VisionEncoder, "embed")
    messages = [UserMessage(f"{i}?", media=(saved(noise(i)),)) for i in range(6)]
    prompts = [
        Prompt("", (), (messages[i % 6], AssistantMessage("."), messages[i % 5])) for i in range(30)
    ]
    with ThreadPoolExecutor(6) as pool:
        counts = set(pool.map(model.count, prompts))
    bare = model.count(
        Prompt("", (), (UserMessage("0?"), AssistantMessage("."), UserMessage("0?")))
    )
    assert counts == {bare + 2 * (70 + 2)}


@pytest.mark.parametrize("dialect", ["qwen3.5", "generic"])
def test_text_that_spells_a_pad_stays_text(model, image_processor, dialect):
    spelled = f"<|vision_start|>{PAD}{VIDEO}<|vision_end|>"
    calls = tuple(Call("f", {}, spelled, images) for images in ((saved(TWO),), (), (saved(THREE),)))
    story = (
        UserMessage(spelled, media=(saved(ONE),)),
        AssistantMessage(spelled, calls),
        ToolResultsMessage(calls),
    )
    tokenizer = model.tokenizer
    chosen = pick_dialect(dialect, tokenizer.template)
    encoder = PromptEncoder(tokenizer, chosen, think=False, image_processor=image_processor)
    encoded = encoder.encode(Prompt(spelled, (), story))
    counts = [encoded.tokens.count(tokenizer.controls[t]) for t in (PAD, "<|vision_start|>")]
    assert counts == [0, 3]
    assert [t for t in encoded.tokens if t < 0] == [
        p.token
        for p in (image_processor.process(saved(i)).input for i in (ONE, TWO, THREE))
        for _ in range(p.size)
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "none of PNG"),
        (b"<svg/>", "none of PNG"),
        (saved(ONE).data[:5000], "truncated"),
        (saved(PIL.Image.new("1", (9000, 9000))).data, "9000 by 9000"),
        (saved(PIL.Image.new("1", (1, 9000))).data, "aspect ratio"),
    ],
    ids=["empty", "svg", "truncated", "huge", "thin"],
)
def test_the_model_is_told_of_an_image_that_it_cannot_have(model, data, cause):
    message = UserMessage("What?", media=(Image(data), saved(ONE)))
    assert turn(model, message).usage.image_tokens == 70
    tokens = model._encoder.encode(Prompt("", (), (message,))).tokens
    text = model.tokenizer.ll_tokenizer.decode_str([token for token in tokens if token >= 0])
    assert "[An image cannot be shown: " in text and cause in text


@pytest.mark.parametrize("size", [(4032, 3024), (1, 1), (6000, 30), (30, 6000), (1080, 2400)])
def test_an_image_keeps_to_its_bound(image_processor, size):
    for second, most in ((None, 1024), (0.0, 128)):
        picture = image_processor.process(saved(PIL.Image.new("L", size), "JPEG", second)).input
        assert 64 <= picture.size <= most
        assert np.sign(picture.columns - picture.rows) == np.sign(size[0] - size[1])


def test_an_image_is_shown_as_a_viewer_shows_it(image_processor):
    def same(first, second):
        return (
            image_processor.process(first).input.token
            == image_processor.process(second).input.token
        )

    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert same(saved(ONE.transpose(PIL.Image.ROTATE_90), exif=exif), saved(ONE))
    white, grey = (saved(PIL.Image.new("RGB", (50, 50), (v, v, v))) for v in (255, 100))
    assert same(saved(PIL.Image.new("RGBA", (50, 50))), white)
    assert same(saved(PIL.Image.new("P", (50, 50)), "GIF", transparency=0), white)
    assert same(saved(PIL.Image.new("I;16", (50, 50), 100 * 257)), grey)
    assert same(saved(PIL.Image.new("CMYK", (50, 50)), "TIFF"), white) and not same(white, grey)


def test_a_model_takes_images_only_with_all_that_they_need(model, folder, families, tmp_path):
    assert model.takes == {"image"} and not families("qwen3_5_nothink").model().takes
    assert find_image_processor(tmp_path, model.tokenizer, cpu=True) is None
    shutil.copy(folder / "preprocessor_config.json", tmp_path)
    assert find_image_processor(tmp_path, model.tokenizer, cpu=True)
    assert find_image_processor(tmp_path, families("qwen3_5_nothink").tokenizer, cpu=True) is None
