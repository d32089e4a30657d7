"""A run of `adapt` before any call: the sizes of its samples, and what it should cost."""

import json
import math
from dataclasses import dataclass
from typing import Any

from harness_jax.adapt.budget import TEMPLATE_TOKENS
from harness_jax.chat import BYTES_PER_TOKEN
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.harness.runner import Rehearsal
from harness_jax.revise import prompt
from harness_jax.revise.prompt import Context
from harness_jax.settings import QuestionSettings, Settings
from harness_jax.settings.load import with_fields
from harness_jax.tasks.load import is_table
from harness_jax.tasks.task import StartingPoint

_SCORING_ROWS, _GENERATED_SCORING, _HELDOUT_ROWS = 1000, 200, 1000
_PROPOSAL_TOKENS = 16_384  # A strong proposer's best programs are long.

_JUDGE_BYTES = 800  # A judge's instructions and an answer, beside the question.
_SHORT_REPLY = 16  # Tokens.
_RECIPE_CALLS = 12  # What all of the portfolio's recipes take for one question.
_LEAST_SEARCH = 32  # The fewest trials with which halving can search.
_EXAMPLES = 8  # How many a recipe adds to a prompt.
_TURN_BYTES = 64  # What a chat template adds to one of them.
_STEPS = 3  # About how many steps it takes to score a candidate that may be dropped.


def default_calls(settings: Settings) -> int:
    """What the paper's search could spend on these rounds, for a harness of one call."""
    counts = QuestionSettings()
    each_round = counts.feedback + settings.candidates * counts.scoring
    return counts.scoring + settings.rounds * each_round + 2 * counts.heldout


def default_heldout(calls: int) -> int:
    """How many held-out rows suit a run of this many calls."""
    return max(QuestionSettings().heldout, calls // 7)


def sized_fields(settings: Settings) -> dict[str, Any]:
    """The defaults that depend on the budget, the task and the proposer, by dotted name."""
    usual, halving = QuestionSettings(), settings.halving and settings.drop_early
    rows = is_table(settings.task) or settings.task == "rows"
    scoring = _SCORING_ROWS if rows else _GENERATED_SCORING
    full = settings.revision.prompt != "brief"
    served = not settings.proposer or is_endpoint(settings.proposer)  # One may join on a resume.
    reply = settings.proposer_sampling.max_tokens
    if full and served:  # A token budget books each reply at its longest.
        reply = max(reply, min(settings.budget.tokens // 16 or _PROPOSAL_TOKENS, _PROPOSAL_TOKENS))
    return {
        "halving": halving,
        "questions.scoring": scoring if halving else usual.scoring,
        "questions.heldout": _heldout_rows(settings) if halving else usual.heldout,
        "revision.attempts": 3 if full else 1,
        "revision.branches": full,
        "proposer_sampling.max_tokens": reply,
    }


def _heldout_rows(settings: Settings) -> int:
    """How many held-out rows suit the budget."""
    calls = settings.budget.calls or default_calls(settings)
    rows = min(default_heldout(calls), _HELDOUT_ROWS)
    return min(rows, max(calls // 4, 1)) if settings.budget.calls else rows


@dataclass(frozen=True)
class Estimate:
    """The most that a run should take, if revisions call the solver as often as the start does."""

    solver_calls: int
    proposer_calls: int
    judge_calls: int
    prompt_tokens: int
    most_completion_tokens: int
    replies_in_turn: int  # The run's time, in units of one reply's.
    least_calls: int  # A budget needs this to score one candidate, and for the comparison.
    least_tokens: int
    rehearsal_error: str  # If there was one, the calls that come after it are not counted.

    def check(self, settings: Settings) -> None:
        """Raises `InputError` if the budget is too small for the least useful run."""
        for measure, least in ("calls", self.least_calls), ("tokens", self.least_tokens):
            if 0 < (limit := getattr(settings.budget, measure)) < least:
                raise InputError(
                    f"A budget of {limit:,} {measure} cannot pay for one candidate and the "
                    f"held-out comparison. That needs at least --budget_{measure}={least}, or "
                    "fewer questions (--config.questions.scoring and .heldout)."
                )


def estimate(
    start: StartingPoint, rehearsal: Rehearsal, settings: Settings, judged: bool
) -> Estimate:
    """The estimate for these settings, from a dry run. `judged` says whether a judge grades."""
    task, counts, report = start.task, settings.questions, settings.report

    # The number of trials.
    shown = task.sample("feedback", counts.feedback, settings.seed)
    scoring = len(task.sample("scoring", counts.scoring, settings.seed))
    heldout = len(task.sample("heldout", counts.heldout, settings.seed))
    feedback, candidates = len(shown) * report.passes, settings.candidates
    rounds = settings.rounds if settings.proposer else 0
    replies = settings.workbench.turns if settings.environment else 1  # For each candidate.
    tests = candidates * (replies - 1) * feedback  # A round's trials at the workbench.
    trials = scoring + rounds * (feedback + tests + candidates * scoring) + 2 * heldout
    trials += settings.portfolio * _RECIPE_CALLS * scoring
    least_trials = scoring + feedback + tests + scoring + 2 * heldout
    if settings.halving:
        trials = min(trials, max(default_calls(settings), 2 * heldout + _LEAST_SEARCH))
        least_trials = min(least_trials, 2 * heldout + _LEAST_SEARCH)
        scoring = min(scoring, max((trials - 2 * heldout) // ((rounds + 1) * candidates), 1))

    # The size of each request. A start that makes no call is taken to gain one when revised.
    requests = rehearsal.requests or ({"prompt": shown[0].text},)
    sizes = [len(json.dumps([each.get("system"), each.get("prompt")])) for each in requests]
    usual = settings.solver_sampling.max_tokens
    asked = (each.get("max_tokens") for each in requests)
    limits = [most if isinstance(most, int) and most > 0 else usual for most in asked]
    if judged:
        sizes.append(_JUDGE_BYTES + len(shown[0].text))
        limits.append(settings.judge_sampling.max_tokens)
    proposal = len(json.dumps(Context(task, start.harness, ()).messages(settings))) + sum(
        min(len(question.text), report.question_chars) + report.excerpt_chars
        for question in shown[: report.failures]
    )
    row = sum(len(q.text) + len(q.expected or "") for q in shown) // len(shown)
    example_bytes = min(_EXAMPLES * (row + _TURN_BYTES), 4000) * settings.portfolio
    if settings.revision.prompt == "full":
        unrun = min(prompt.UNRUN_ROWS * row, prompt.UNRUN_CHARS)
        proposal += report.failures * (unrun + report.excerpt_chars)
    prompts = candidates * sum(range(replies + 1)) * proposal  # Each test adds about as much again.
    tries = replies if settings.environment else settings.revision.attempts
    proposals, reply = rounds * candidates * tries, settings.proposer_sampling.max_tokens

    # The least run has short replies, and needs room to book the largest requests.
    short = sum(sizes) // BYTES_PER_TOKEN + sum(min(limit, _SHORT_REPLY) for limit in limits)
    least_tokens = least_trials * short + max(sizes) + max(limits) + 2 * TEMPLATE_TOKENS
    if rounds:
        largest = replies * proposal
        least_tokens += largest + reply + (prompts - largest) // BYTES_PER_TOKEN

    probe = int(is_endpoint(settings.solver))  # The call that finds out what it supports.
    calls = trials * len(requests) + (0 if settings.halving else probe)
    if settings.halving and settings.budget.calls:
        calls = trials = settings.budget.calls

    # A larger budget would hold out more rows, and so need more calls again.
    least_calls = least_trials * len(requests) + probe
    if 0 < settings.budget.calls < least_calls and counts.heldout == _heldout_rows(settings):
        larger = with_fields(settings, {"budget.calls": least_calls})
        larger = with_fields(larger, {"questions.heldout": _heldout_rows(larger)})
        least_calls = estimate(start, rehearsal, larger, judged).least_calls

    def turns(count: int) -> int:
        """How many replies in a row this many trials take."""
        waves = math.ceil(count / settings.solver_endpoint.max_concurrent)
        return waves * (len(requests) + judged)

    lanes = candidates if settings.budget.calls or settings.budget.tokens else min(candidates, 2)
    steps = _STEPS if settings.drop_early else 1
    each_round = turns(feedback) + 1 + max(turns(candidates * scoring), lanes * steps * turns(1))
    each_round += (replies - 1) * (turns(candidates * feedback) + 1)
    return Estimate(
        solver_calls=calls,
        proposer_calls=proposals,
        judge_calls=trials * judged,
        prompt_tokens=(trials * (sum(sizes) + example_bytes) + rounds * prompts) // BYTES_PER_TOKEN,
        most_completion_tokens=trials * sum(limits) + proposals * reply,
        replies_in_turn=turns(scoring) * (1 + settings.portfolio * _RECIPE_CALLS)
        + rounds * each_round
        + turns(2 * heldout),
        least_calls=least_calls,
        least_tokens=least_tokens,
        rehearsal_error=rehearsal.error,
    )
