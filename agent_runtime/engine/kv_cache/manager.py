"""The KV cache: a tree of pages, so that sequences with a common prefix compute it once."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from agent_runtime.engine.fork import fork_guard
from agent_runtime.engine.kv_cache.offload import KVOffload, unpack
from agent_runtime.engine.kv_cache.pages import Page, PageShape, Sequence
from agent_runtime.engine.kv_cache.pins import Pin, PinnedPage
from agent_runtime.engine.request import CacheScope, common_prefix

# Shorter sequences are about as quick to compute again as to pack and fetch.
_OFFLOAD_FROM_PAGES = 4
# Fetching a page is worth it only if it saves more tokens than this.
_FETCH_TOKENS = 16


@dataclass(frozen=True)
class PrefixMatch:
    """A prompt's cached prefix. It is valid only until the cache next changes."""

    prompt: list[int]
    scope: CacheScope
    pages: list[Page]
    length: int
    """The tokens that the pages cover."""
    divergence: int
    """The most tokens that the prompt shares with any sequence that its scope may read."""


class KVCacheManager:
    """Allocates pages, finds cached prefixes, and evicts the least recently used pages.

    Full pages are shared. A partial one is taken over if idle, and copied otherwise. Each page
    has a `CacheScope`, which limits how many of its tokens another request can match.
    """

    def __init__(
        self, shape: PageShape, budget: int, offload: KVOffload, *, recurrent: bool, reuse: bool
    ) -> None:
        self._shape, self._budget, self._offload = shape, budget, offload
        self._recurrent, self._reuse = recurrent, reuse
        self._root = Page()
        self._resident: dict[Page, None] = {}  # The least recently used comes first.
        self._pinned: dict[Page, Pin] = {}

    @property
    def resident_bytes(self) -> int:
        return self._bytes(self._resident)

    def match(self, prompt: list[int], scope: CacheScope) -> PrefixMatch:
        """As much of `prompt` as is cached, short of its last token."""
        for page, pin in list(self._pinned.items()):
            if pin.expires <= time.time():
                pin.file.unlink(missing_ok=True)
                self._drop(page)
        return self._match(prompt, scope)

    def has_room(self, match: PrefixMatch, others: list[tuple[Sequence, list[int]]]) -> bool:
        """Whether a prompt fits beside other sequences, once those have been prefilled."""
        held = {page for sequence, _ in others for page in sequence.pages}
        owed = sum(max(0, self._pages_for(own) - len(sequence.pages)) for sequence, own in others)
        needed = self._pages_for(match.prompt) - len(held.intersection(match.pages[:-1]))
        return self._bytes(held) + (owed + needed) * self._shape.bytes <= self._budget

    def _pages_for(self, prompt: list[int]) -> int:
        """Pages for the prompt and a typical turn. A longer turn may exceed the budget."""
        return -(-(len(prompt) + min(self._shape.tokens, 128)) // self._shape.tokens)

    def open(self, match: PrefixMatch) -> Sequence:
        """Start a sequence at the end of the match, and begin to fetch its offloaded pages."""
        # Snapshot where this prompt diverges from cached ones: others are likely to as well.
        snapshot_at = {match.scope.shared_prefix, match.divergence, len(match.prompt)}
        for page in match.pages:
            page.users += 1
        self._fetch(match.pages)
        return Sequence(
            self._shape.tokens, match.pages, match.length, match.scope, snapshot_at=snapshot_at
        )

    def make_writable(self, sequence: Sequence) -> bool:
        """Give a fetched sequence a last page of its own. False if its prefix was lost."""
        damaged = [page for page in sequence.pages if page.loading and page.loading.exception()]
        for page in damaged:
            self._drop(page)
        if damaged or not sequence.pages:
            return not damaged
        last = sequence.pages[-1]
        count = sequence.length - (len(sequence.pages) - 1) * sequence.page_size
        if self._recurrent:
            if count not in last.states:  # The snapshot was evicted since the match.
                return False
            sequence.state = last.states[count]
        idle = last.users == 1 and last.copy is None and count == len(last.tokens)
        if count < sequence.page_size and idle:
            last.scope = sequence.scope
        elif count < sequence.page_size:
            own = self._new_page(last.parent, sequence.scope)
            assert own.kv is not None and last.kv is not None
            with torch.inference_mode():
                own.kv[:, :, :count] = last.kv[:, :, :count]
            own.tokens = last.tokens[:count]
            own.states = {at: state for at, state in last.states.items() if at <= count}
            sequence.pages[-1] = own
            last.users -= 1
        return True

    def reserve(self, sequence: Sequence, count: int) -> None:
        while len(sequence.pages) * sequence.page_size < sequence.length + count:
            parent = sequence.pages[-1] if sequence.pages else None
            sequence.pages.append(self._new_page(parent, sequence.scope))

    def close(self, sequence: Sequence) -> None:
        sequence.snapshot(sequence.length)
        for page in reversed(sequence.pages):  # So that children are evicted before parents.
            page.users -= 1
            page.worth_offloading |= (
                self._offload.enabled and len(sequence.pages) >= _OFFLOAD_FROM_PAGES
            )
            if not page.tokens or not self._reuse:
                self._drop(page)
            elif page in self._resident:
                self._resident[page] = self._resident.pop(page)
        sequence.pages, sequence.pending, sequence.state = [], [], {}
        self._make_room(0)

    def is_pinned(self, tokens: list[int]) -> bool:
        return any(pin.tokens == tokens and pin.expires for pin in self._pinned.values())

    def add_pin(self, pin: Pin, *, fetch: bool) -> None:
        """Add a pin's pages to the tree. With `fetch`, start to load them if there is room."""
        parent, size, pages = self._root, self._shape.tokens, []
        for index, start in enumerate(range(0, len(pin.tokens), size)):
            page = Page(parent, pin.tokens[start : start + size], copy=PinnedPage(pin.file, index))
            if self._recurrent and start + size >= len(pin.tokens):
                page.states = {len(page.tokens): {}}
            parent.children.append(page)
            if parent is self._root:
                self._pinned[page] = pin
            pages.append(page)
            parent = page
        if fetch:
            self._fetch(pages[: max(0, self._budget - self.resident_bytes) // self._shape.bytes])

    def _match(self, tokens: list[int], scope: CacheScope) -> PrefixMatch:
        size, reusable = self._shape.tokens, tokens[:-1] if self._reuse else []
        best, best_length, best_worth, divergence = self._root, 0, 0, 0
        frontier = [(self._root, 0, 0)]
        while frontier:
            parent, start, fetches = frontier.pop()
            piece = reusable[start : start + size]
            for page in parent.children:
                limit = size if page.scope is None else scope.reusable(page.scope) - start
                if limit <= 0:
                    continue
                count = common_prefix(page.tokens, piece[:limit])
                cost = fetches + _FETCH_TOKENS * (page.kv is None)
                if count == size:
                    frontier.append((page, start + size, cost))
                divergence = max(divergence, start + count)
                if self._recurrent:
                    count = max((at for at in list(page.states) if at <= count), default=0)
                if count and start + count - min(cost, (start + count) // 2) > best_worth:
                    best, best_length = page, start + count
                    best_worth = best_length - min(cost, best_length // 2)
        path = []
        while best.parent is not None:
            path.append(best)
            best = best.parent
        return PrefixMatch(tokens, scope, path[::-1], best_length, divergence)

    def _new_page(self, parent: Page | None, scope: CacheScope) -> Page:
        page = Page(parent or self._root, scope=scope, users=1)
        self._allocate(page)
        (parent or self._root).children.append(page)
        return page

    def _allocate(self, page: Page) -> None:
        # Reuse an evicted page's memory, to avoid page faults. Attention masks its old content.
        freed = self._make_room(self._shape.bytes)
        page.kv = self._shape.allocate() if freed is None else freed
        self._resident[page] = None

    def _fetch(self, pages: list[Page]) -> None:
        # A new pool each time: idle threads would keep OpenMP workers, which slow later passes.
        pool = ThreadPoolExecutor(2, "agent-runtime-fetch")
        # Take the packed copies first, since allocating may evict them from their tier.
        for page, copy in [(p, p.copy) for p in pages if p.kv is None and p.copy is not None]:
            self._allocate(page)
            page.loading = pool.submit(unpack, copy, page)
            fork_guard.block_until(page.loading)
        pool.shutdown(wait=False)

    def _bytes(self, pages: Iterable[Page]) -> int:
        return sum(
            self._shape.bytes
            + sum(t.nbytes for s in list(page.states.values()) for t in list(s.values()))
            for page in pages
        )

    def _make_room(self, needed: int) -> torch.Tensor | None:
        """Evict idle pages. Returns the memory of the last."""
        freed = None
        while self.resident_bytes + needed > self._budget:
            page = next((p for p in self._resident if not p.users and not p.fetching), None)
            if page is None:
                break
            lost = self._offload.add(page) if page.worth_offloading and page.copy is None else ()
            for other in lost:
                if other.kv is None and not other.users:
                    self._drop(other)
            self._resident.pop(page, None)
            freed, page.kv, page.loading = page.kv, None, None
            page.states = {at: {} for at in page.states}
            if page.copy is None:
                self._drop(page)
        return freed

    def _drop(self, top: Page) -> None:
        """Forget a page and all that follow it. Running sequences keep those that they hold."""
        if top.parent is not None and top in top.parent.children:
            top.parent.children.remove(top)
        self._pinned.pop(top, None)
        pages = [top]
        while pages:
            page = pages.pop()
            pages += page.children
            page.children = []
            self._resident.pop(page, None)
            self._offload.forget(page)
