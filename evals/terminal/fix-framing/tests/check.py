import sys

sys.path.insert(0, "/app")

import frames


def frame(text):
    return len(text.encode()).to_bytes(2, "big") + text.encode()


for text in ("", "plain", "café €", "x" * 65535):
    assert frames.encode(text) == frame(text)
    assert frames.Decoder().feed(frame(text)) == [text]
try:
    frames.encode("é" * 32768)
except ValueError:
    pass
else:
    raise AssertionError("an oversized message was accepted")

texts = ["one", "", "€ and é", "", "last", ""]
stream = b"".join(map(frame, texts))
ends = [len(b"".join(map(frame, texts[: n + 1]))) for n in range(len(texts))]
for size in range(1, len(stream) + 1):
    decoders = [frames.Decoder(), frames.Decoder()]
    for start in range(0, len(stream), size):
        wanted = [t for t, end in zip(texts, ends, strict=True) if start < end <= start + size]
        for decoder in decoders:
            assert decoder.feed(stream[start : start + size]) == wanted, (size, start)
print("all checks passed")
