"""The arms that need no peer: the seed, the labelled rows with no model, and `adapt`."""

from dataclasses import replace
from pathlib import Path

import harness_jax
from experiments.adapt import protocol
from experiments.adapt.cell import Cell, Program

_NO_MODEL = """\
def solve(model, question):
    if model.examples.labels:
        return model.examples.predict(question)[0][0]
    return model.examples.nearest(question, k=1)[0].answer
"""


def seed(cell: Cell) -> Program:
    return cell.program(cell.seed_harness)


def no_model(cell: Cell) -> Program:
    return cell.program(_NO_MODEL, examples=True)


def adapt_small(cell: Cell) -> Program:
    return adapt(replace(cell, fields=cell.fields | {"report.failures": protocol.SMALL_REPORT}))


def adapt(cell: Cell) -> Program:
    """Its budget covers its own held-out trials of two harnesses, which are no part of a search."""
    fields, heldout = dict(cell.fields), cell.heldout
    result = harness_jax.adapt_harness(
        fields.pop("task"),
        workdir=cell.folder / "run",
        solver=fields.pop("solver"),
        proposer=fields.pop("proposer", None),
        rounds=protocol.ROUNDS,
        candidates=protocol.CANDIDATES,
        budget_calls=protocol.SEARCH_CALLS + 2 * len(heldout),
        overrides=fields | {"questions.heldout": len(heldout)},
    )
    print(result)
    return cell.program(Path(result.harness).read_text(), examples=True)
