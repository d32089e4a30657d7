"""A search's world without a sandbox. A program here is only the number of its row of trials."""

import contextlib
from types import SimpleNamespace

from harness_jax.adapt.budget import Cost
from harness_jax.adapt.records import Account
from harness_jax.adapt.scoreboard import Allowance, Scoreboard
from harness_jax.harness.trial import Call, Trial
from harness_jax.revise.candidate import Candidate
from harness_jax.tasks.task import Question, StartingPoint


def trials(scores, calls=1):
    made = (Call("model", "", "", tokens=10),) * calls
    return [Trial(str(n), "", "", score, "ok", calls=made) for n, score in enumerate(scores)]


class Tabled:
    def __init__(self, table, settings, capped=False, heldout=0):
        self.ran, self.account = [], Account("solver")

        async def run(source, task, questions, solver_seed, on_trial):
            for question in questions:
                self.ran.append(source)
                on_trial(trial := table[int(source)][int(question.text)])
                self.account.calls += trial.model_calls

        questions = [Question(str(n), "") for n in range(len(table[0]))]
        reviser = SimpleNamespace(
            settings=settings,
            draw_questions=lambda *_: (questions, 0),
            runner=SimpleNamespace(trials=run),
        )
        tracker = SimpleNamespace(
            budget=settings.budget,
            limits=Cost(settings.budget.calls),
            accounts={"solver": self.account},
            capped=capped,
            reserve=Cost(),
            left=Cost(1e9, 1e9, 1e9),
            short_of=lambda _: "",
            per_call=lambda _: Cost(),
            deadline=contextlib.nullcontext,
        )
        self.board = Scoreboard(reviser, None, tracker)
        start = StartingPoint(SimpleNamespace(sample=lambda *_: range(heldout)), "0")
        folder = SimpleNamespace(journal=SimpleNamespace(read=lambda _: ()))
        self.allowance = Allowance(self.board, start, folder, 0)
        self.children = [Candidate("", "rewritten", True, str(n)) for n in range(1, len(table))]
