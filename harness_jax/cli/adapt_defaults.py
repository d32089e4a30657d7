"""The fields that `adapt` sizes for itself, unless the user or a stored run has set them."""

import contextlib
from dataclasses import asdict
from typing import Any

from harness_jax.adapt.budget import default_calls
from harness_jax.cli.configs import dotted, with_fields
from harness_jax.cli.options import Options
from harness_jax.cli.scored_settings import is_given
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.settings import QuestionSettings, Settings
from harness_jax.tasks.load import is_table

_SCORING_ROWS, _GENERATED_SCORING, _HELDOUT_ROWS = 1000, 200, 1000
_PROPOSAL_TOKENS = 16_384  # A strong proposer's best programs are long.
_RELEASED = {"portfolio": False, "halving": False, "revision.prompt": "brief"}
"""How a run of release 3d5bb96 searched, which had no fields for it."""


def adapt_settings(options: Options) -> Settings:
    """A resume keeps the sizes that its run began with, so a larger budget keeps the same rows."""
    settings = options.settings
    fields = _sized(settings)
    if stored := _stored(options["workdir"]):
        stored = dotted(asdict(Settings())) | _RELEASED | stored
        fields = {name: stored[name] for name in (*fields, *_RELEASED)}
    given = {name for name in fields if is_given(options, name)}
    settings = with_fields(settings, {name: x for name, x in fields.items() if name not in given})
    if not (settings.proposer or settings.portfolio):
        raise InputError(
            "Without the portfolio, `adapt` needs --proposer=MODEL to write candidates."
        )
    return settings


def _sized(settings: Settings) -> dict[str, Any]:
    usual, halving = QuestionSettings(), settings.halving and settings.drop_early
    calls = settings.budget.calls or default_calls(settings)
    heldout = min(max(usual.heldout, calls // 7), _HELDOUT_ROWS)
    heldout = min(heldout, max(calls // 4, 1)) if settings.budget.calls else heldout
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
        "questions.heldout": heldout if halving else usual.heldout,
        "revision.attempts": 3 if full else 1,
        "revision.branches": full,
        "proposer_sampling.max_tokens": reply,
    }


def _stored(workdir: str | None) -> dict[str, Any]:
    with contextlib.suppress(InputError, OSError):  # Opening the folder says what is wrong.
        if workdir and is_run_folder(workdir) and len((run := RunFolder.read(workdir)).journal):
            return dotted(run.config)
    return {}
