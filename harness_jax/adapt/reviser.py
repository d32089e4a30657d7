"""The three moves of Eq. 4, which adapting and training share: report, propose, score."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from harness_jax.adapt.candidate import Candidate
from harness_jax.adapt.prompt import Context
from harness_jax.chat import Completion, LanguageModel, Sampling, address
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.harness import edits
from harness_jax.harness.runner import Runner
from harness_jax.harness.seeds import SEED
from harness_jax.settings import Settings
from harness_jax.tasks.task import Task


@dataclass(frozen=True)
class Reviser:
    """An `index` addresses a sample of questions, and the solver's luck on them."""

    runner: Runner
    proposer: LanguageModel
    settings: Settings

    async def context(self, task: Task, parent: str, index: int) -> Context:
        """Runs the parent on feedback questions."""
        count, seed = self.settings.questions.feedback, self.settings.seed
        questions = task.draw("feedback", count, seed, index)
        trials = await self.runner.trials(parent, task, questions, address("feedback", index))
        if all(trial.score is None for trial in trials):
            raise UnavailableError(f"No feedback question could be run: {trials[0].detail}")
        if parent == SEED and all(trial.outcome == "error" for trial in trials):
            raise InputError(f"The solver refuses even the seed harness's call. {trials[0].detail}")
        return Context(task, parent, trials)

    async def propose(self, context: Context, count: int, index: int) -> list[Completion]:
        """Samples responses to one prompt. If that is too long, the report shows fewer failures."""
        sampling = Sampling(**asdict(self.settings.proposer_sampling))
        keys = [address(self.settings.seed, "proposer", index, member) for member in range(count)]
        report = self.settings.report
        while True:
            messages = context.messages(report)
            try:
                return await asyncio.gather(
                    *(self.proposer.complete(messages, replace(sampling, key=key)) for key in keys)
                )
            except BadRequestError as error:
                if not report.failures:
                    raise InputError(f"The proposer refuses its prompt. {error}") from None
                report = replace(report, failures=report.failures // 2)

    async def score(
        self, context: Context, responses: Sequence[str], index: int
    ) -> list[Candidate]:
        """Applies each response, and runs what loads. All get the same questions and luck."""
        count, seed = self.settings.questions.scoring, self.settings.seed
        questions = context.task.draw("scoring", count, seed, index)

        async def score_one(response: str) -> Candidate:
            revision = edits.apply(context.parent, response)
            candidate = Candidate(response, revision.status, revision.parses, revision.source)
            if revision.source is None:
                return replace(candidate, error=revision.detail)
            if error := await self.runner.load_error(revision.source):
                return replace(candidate, error=error)
            draw = address("scoring", index)
            trials = await self.runner.trials(revision.source, context.task, questions, draw)
            return replace(candidate, trials=trials)

        return await asyncio.gather(*map(score_one, responses))
