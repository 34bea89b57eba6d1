"""Keeps the model libraries from printing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the libraries' progress bars and load reports, then restore the user's settings."""
    from huggingface_hub.utils.tqdm import disable_progress_bars
    from transformers.utils.logging import set_tqdm_hook

    names = ("sentence_transformers", "transformers", "huggingface_hub")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        with disable_progress_bars():
            yield
    finally:
        set_tqdm_hook(hook)
        for logger, level in levels.items():
            logger.setLevel(level)
