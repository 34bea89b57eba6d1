"""Drafts: guesses and the tokens that the grammar forces after each, to verify in one pass."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from llguidance import LLTokenizer

from agent_runtime.engine.model_runner import ModelRunner
from agent_runtime.engine.request import Continuation, EngineRequest, text_tokens
from agent_runtime.engine.sampling import GrammarMatcher
from agent_runtime.engine.speculative.acceptance import AcceptanceStats, DraftToken
from agent_runtime.engine.speculative.draft_model import DraftModelProposer
from agent_runtime.engine.speculative.ngram import ngram_lookup

# A right guess saves this share of a pass: less than all, as the next pass could have drafted too.
_SAVING = 0.7
# A draft model is asked only where the context's best guess is less likely than this.
_SURE = 0.5
# The expected value of a draft model's guess, relative to a correct one.
_MODEL_WORTH = 0.7


@dataclass(frozen=True)
class DraftStep:
    """A guessed token, with those that the grammar forces after it."""

    guess: DraftToken
    tokens: list[int]
    """The guess, then what it forces."""


@dataclass(frozen=True)
class DraftBudget:
    """How many draft tokens a request may add to a pass, and what they cost."""

    tokens: int
    pass_seconds: float
    """This request's share of a pass's fixed cost."""
    token_seconds: float


class DraftProposer:
    """Drafts from a request's own continuations, from prompt lookup and from a draft model."""

    def __init__(
        self,
        request: EngineRequest,
        vocabulary: LLTokenizer,
        acceptance: AcceptanceStats,
        models: Mapping[str, ModelRunner],
    ) -> None:
        # Guesses come from the text alone.
        self._prompt = text_tokens(request.prompt) if request.images else request.prompt
        shared = text_tokens(request.prompt[: request.scope.shared_prefix])
        self._scope = replace(request.scope, shared_prefix=len(shared))
        self._vocabulary = vocabulary
        self._acceptance, self._runners = acceptance, models
        self._context = vocabulary.decode_bytes(self._prompt)
        self._continuations = request.continuations
        self._models: dict[int, DraftModelProposer] = {}
        self._ends = vocabulary.eos_tokens

    def propose(
        self, output: list[int], grammar: GrammarMatcher, draft_budget: DraftBudget
    ) -> list[DraftStep]:
        """Go on guessing while the expected saving exceeds the expected waste."""
        steps: list[DraftStep] = []
        drafted: list[int] = []
        all_accepted, taken = 1.0, 0
        while len(drafted) < draft_budget.tokens and not grammar.finished:
            saving = all_accepted * _SAVING * draft_budget.pass_seconds
            guess = self._guess(output, drafted, grammar, saving)
            if guess is None or guess.token in self._ends:
                break
            tokens = grammar.take(guess.token)
            taken += len(tokens)
            chance = self._chance(guess)
            all_accepted *= chance
            if grammar.finished or taken > draft_budget.tokens:
                break  # The last logits verify this guess without its being in the pass.
            if chance * saving <= (1 - all_accepted) * len(tokens) * draft_budget.token_seconds:
                break
            steps.append(DraftStep(guess, tokens))
            drafted += tokens
        grammar.rollback(taken)
        for model in self._models.values():
            model.forget_drafts()
        return steps

    def record(self, step: DraftStep, was_right: bool) -> None:
        self._acceptance.record(step.guess.kind, was_right)

    def close(self) -> None:
        for model in self._models.values():
            model.close()

    def _guess(
        self, output: list[int], drafted: list[int], grammar: GrammarMatcher, saving: float
    ) -> DraftToken | None:
        text = self._vocabulary.decode_bytes(output + drafted)
        guesses = (
            list(self._first_tokens(self._continuations(text), grammar))
            if self._continuations
            else []
        )
        guesses += self._first_tokens(
            ngram_lookup(self._context, text, rivalled=bool(guesses)), grammar
        )
        found = max(guesses, key=self._chance, default=None)
        chance = self._chance(found) if found else 0.0
        if chance >= _SURE or not self._runners:
            return found
        fenced = text.count(b"```") % 2
        runner = self._runners.get("code" if fenced or not grammar.may_end else "prose")
        position = len(self._prompt) + len(output) + len(drafted)
        if not runner or position >= runner.model.context_limit:
            return found
        if id(runner) not in self._models:
            self._models[id(runner)] = DraftModelProposer(runner, self._prompt, self._scope)
        worth = saving * _MODEL_WORTH
        guess = self._models[id(runner)].guess(output, drafted, grammar, worth)
        return found if not guess or chance > self._chance(guess) else guess

    def _first_tokens(
        self, continuations: Iterable[Continuation], grammar: GrammarMatcher
    ) -> Iterator[DraftToken]:
        """Continuations that start with the same token add their chances."""
        chances: dict[tuple[int, Hashable], float] = {}
        for continuation in continuations:
            for token in self._vocabulary.tokenize_bytes(
                continuation.text[:32], parse_special=True
            )[:1]:
                key = token, continuation.kind
                chances[key] = chances.get(key, 0.0) + continuation.chance
        for (token, kind), chance in chances.items():
            if grammar.allows(token):
                yield DraftToken(token, (kind, int(chance * 5)), 0.95 * chance)

    def _chance(self, guess: DraftToken) -> float:
        return self._acceptance.of(guess.kind, guess.prior)
