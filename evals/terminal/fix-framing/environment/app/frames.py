"""A frame is a count of bytes (two bytes, unsigned, big-endian), then that many bytes of UTF-8."""

import struct

HEADER = struct.Struct(">h")
EMPTY = bytearray()


def encode(text):
    """The frame for `text`. Raises ValueError if the text does not fit in one frame."""
    size = len(text)
    if size > 0xFFFF:
        raise ValueError("message too long")
    return HEADER.pack(size) + text.encode()


class Decoder:
    """Decodes one stream, which may be cut into chunks anywhere. Decoders are independent."""

    def __init__(self):
        self.pending = EMPTY

    def feed(self, chunk):
        """The list of all messages that this chunk completes, empty ones included."""
        self.pending += chunk
        messages = []
        while len(self.pending) > HEADER.size:
            end = HEADER.size + HEADER.unpack_from(self.pending)[0]
            if len(self.pending) < end:
                break
            messages.append(self.pending[HEADER.size : end].decode())
            del self.pending[:end]
        return messages
