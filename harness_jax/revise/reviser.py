"""The three steps of Eq. 4, which every command shares: report, propose and score."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, stable_hash
from harness_jax.errors import BadRequestError, InputError, RefusedError, UnavailableError
from harness_jax.harness import edits
from harness_jax.harness.examples import task_examples
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.seeds import seed_harness
from harness_jax.harness.source import entry_name
from harness_jax.harness.trial import Trial
from harness_jax.revise.candidate import Candidate, History
from harness_jax.revise.prompt import (
    UNRUN_ROWS,
    Context,
    instruction_messages,
    read_instruction,
    retry_messages,
    with_instruction,
)
from harness_jax.runs.progress import SAMPLING
from harness_jax.settings import Settings
from harness_jax.tasks.task import Question, Split, Task

logger = logging.getLogger(__name__)

_RESPONSE_ROOM = 1024  # Tokens that the full prompt must leave free in the proposer's context.


@dataclass(frozen=True)
class Proposal:
    """One response of the proposer, and the prompt that it answers."""

    prompt: list[Message]  # The context's own, without a hint, a branch or a retry.
    completion: Completion
    attempts: int = 1


@dataclass(frozen=True)
class Reviser:
    """Reports on a parent harness, asks the proposer for revisions, and scores them.

    An `index` selects a sample of questions, and seeds the models' sampling on them.
    """

    runner: TrialRunner
    solver: LanguageModel
    proposer: LanguageModel
    settings: Settings

    def draw_questions(
        self, task: Task, split: Split, index: int = 0, repeat: int = 0
    ) -> tuple[list[Question], int]:
        """A sample of one split, and the solver's seed for it. Each `repeat` has its own seed."""
        count = getattr(self.settings.questions, split)
        solver_seed = stable_hash(split, index, repeat) if repeat else stable_hash(split, index)
        return task.sample(split, count, self.settings.seed, index), solver_seed

    async def trials(
        self, task: Task, source: str, split: Split, index: int = 0, repeat: int = 0
    ) -> list[Trial]:
        """A harness's trials on the sample that `draw_questions` gives."""
        questions, solver_seed = self.draw_questions(task, split, index, repeat)
        return await self.runner.trials(source, task, questions, solver_seed)

    async def context(
        self,
        task: Task,
        parent: str,
        index: int,
        history: History = (),
        split: Split = "feedback",
        rows: Sequence[Question] = (),
    ) -> Context:
        """Runs the parent on `rows`, or on a sample, and returns the proposer's context."""
        assert split != "heldout"

        async def run(repeat: int) -> list[Trial]:
            if not rows:
                return await self.trials(task, parent, split, index, repeat)
            return await self.runner.trials(parent, task, rows, stable_hash(split, index, repeat))

        runs = await asyncio.gather(*map(run, range(self.settings.report.passes)))
        trials = [trial for run in runs for trial in run]
        if all(trial.score is None for trial in trials):
            raise UnavailableError(f"No feedback question could be run: {trials[0].detail}")
        if seed_was_refused(task, parent, trials):
            raise InputError(f"The solver refuses even the seed harness's call. {trials[0].detail}")
        lacks = await self.solver_lacks(task)
        return self.context_from(task, parent, index, history, trials, lacks)

    async def solver_lacks(self, task: Task) -> frozenset[Feature]:
        return await (self.runner.own_solver(task) or self.solver).lacks()

    def context_from(
        self,
        task: Task,
        parent: str,
        index: int,
        history: History,
        trials: Sequence[Trial],
        solver_lacks: frozenset[Feature],
    ) -> Context:
        """The context of a parent whose `trials` have been run."""
        context = Context(task, parent, trials, history, solver_lacks, self.runner.tools.describe())
        if self.settings.revision.prompt != "full":
            named = self.settings.revision.examples
            return replace(context, examples=self.runner.examples(task)) if named else context
        examples = self.runner.examples(task) or task_examples(task, self.settings)
        asked = {trial.question for trial in trials}
        count = UNRUN_ROWS * self.settings.report.failures
        more = task.sample("feedback", count, self.settings.seed, index)
        unrun, own = [q for q in more if q.text not in asked], self.runner.own_solver(task)
        return replace(context, examples=examples, unrun=unrun, solver=own.name if own else "")

    async def propose(
        self, context: Context, count: int, index: int, hint: str = "", first: int = 0
    ) -> list[Proposal]:
        """Samples responses, numbered from `first`. A prompt that is too long is shortened."""
        settings = self.settings
        branches = settings.revision.branches and first + count > 1

        async def ask(member: int) -> Proposal | RefusedError:
            aside = f"{hint} {context.branch(member, settings) if branches else ''}".strip()
            key = stable_hash(settings.seed + settings.proposer_seed, "proposer", index, member)
            try:
                with SAMPLING:
                    return await self._ask(context, settings, aside, key)
            except RefusedError as error:
                return error

        while True:
            try:
                asked = await asyncio.gather(*map(ask, range(first, first + count)))
                return _with_blanks(asked)
            except BadRequestError as error:
                if (shorter := _shortened(settings)) == settings:
                    raise InputError(f"The proposer refuses its prompt. {error}") from None
                settings = shorter

    async def score(
        self, context: Context, responses: Sequence[Completion | str], index: int
    ) -> list[Candidate]:
        """Applies each response and runs what loads, all on the same questions and seeds."""

        async def score_one(response: Completion | str) -> Candidate:
            return await self.run(context, await self.apply(context, response), index)

        return await asyncio.gather(*map(score_one, responses))

    async def run(self, context: Context, candidate: Candidate, index: int) -> Candidate:
        """The candidate with its trials on the scoring questions, if it loads."""
        if candidate.source is None or candidate.error:
            return candidate
        trials = await self.trials(context.task, candidate.source, "scoring", index)
        return replace(candidate, trials=trials)

    async def apply(self, context: Context, response: Completion | str) -> Candidate:
        """A candidate without trials. Its `error` is empty if it can be run.

        A model's response is given as its completion, which knows whether it was cut off.
        """
        cut_off = False
        if isinstance(response, Completion):
            cut_off, response = response.finish_reason == "length", response.text
        revision = edits.apply(context.parent, response, entry_name(context.task), cut_off=cut_off)
        if revision.status == "no_edit" and (text := read_instruction(response, whole=False)):
            revision = edits.Revision("edited", with_instruction(context, text))
        source, most = revision.source, self.settings.revision.max_lines
        if source is None:
            error = revision.detail
        elif source != context.parent and 0 < most < (lines := len(source.splitlines())):
            error = f"The program has {lines} lines, and may have {most}."
        else:
            error = await self.runner.load_error(source, context.task) or ""
        return Candidate(response, revision.status, revision.parses, source, error)

    async def _ask(self, context: Context, settings: Settings, aside: str, key: int) -> Proposal:
        """One response, which is asked for again with its error if it does not load."""
        messages = context.messages(settings, aside)
        sampling = Sampling(**asdict(settings.proposer_sampling), key=key)
        revision = settings.revision
        if revision.form == "instruction":
            completion = await self._ask_instruction(context, settings, aside, sampling)
            return Proposal(context.messages(settings), completion)
        completion, attempts = await self.proposer.complete(messages, sampling), 1
        if revision.prompt == "full" and revision.attempts > 1 and _no_room(completion, sampling):
            return await self._ask(context, _shortened(settings), aside, key)
        while attempts < revision.attempts:
            if not (error := (await self.apply(context, completion)).error):
                break
            if completion.finish_reason == "length":
                error += " Be briefer."
            reseeded = replace(sampling, key=stable_hash(key, attempts))
            try:
                # The last of three or more tries asks only for a new instruction, which loads.
                if revision.prompt == "full" and 1 < attempts == revision.attempts - 1:
                    last = await self._ask_instruction(context, settings, aside, reseeded)
                    completion = last if read_instruction(last.text, whole=False) else completion
                else:
                    retry = retry_messages(messages, completion.text, error)
                    completion = await self.proposer.complete(retry, reseeded)
                attempts += 1
            except BadRequestError:  # The failed response leaves no room for another.
                break
        return Proposal(context.messages(settings), completion, attempts)

    async def _ask_instruction(
        self, context: Context, settings: Settings, aside: str, sampling: Sampling
    ) -> Completion:
        """A revised instruction, in the tags that `apply` reads. Even cut-off prose will do."""
        messages = instruction_messages(context, settings, aside)
        reply = await self.proposer.complete(messages, sampling)
        if text := read_instruction(reply.text, whole=True):
            return replace(reply, text=f"<instruction>{text}</instruction>", finish_reason="stop")
        return reply


def seed_was_refused(task: Task, source: str, trials: Sequence[Trial]) -> bool:
    """Whether every trial of the built-in seed failed. Then the solver's settings are at fault."""
    return source == seed_harness(task) and all(t.outcome in ("error", "refused") for t in trials)


def _with_blanks(asked: Sequence[Proposal | RefusedError]) -> list[Proposal]:
    """Replaces each refused response with a blank one. Raises if all were refused."""
    refusals = [each for each in asked if isinstance(each, RefusedError)]
    given = [each for each in asked if isinstance(each, Proposal)]
    if not refusals:
        return given
    if not given:
        raise refusals[0]
    logger.warning("Not every proposal arrived. %s", refusals[0])
    blank = Proposal(given[0].prompt, Completion("", "stop", 0, 0))
    return [each if isinstance(each, Proposal) else blank for each in asked]


def _no_room(completion: Completion, sampling: Sampling) -> bool:
    """Whether a response was cut off early, because its prompt had all but filled the context."""
    room = min(sampling.max_tokens, _RESPONSE_ROOM)
    return completion.finish_reason == "length" and 0 < completion.completion_tokens < room


def _shortened(settings: Settings) -> Settings:
    """Settings for a shorter prompt, with half the report and half the history.

    Once both are gone, the full prompt gives way to the brief one, and then our own limit on a
    prompt's length is lifted.
    """
    report, revision = settings.report, settings.revision
    if not (report.failures or revision.history):
        if revision.prompt == "full":
            report, revision = replace(report, failures=2), replace(revision, prompt="brief")
            return replace(settings, report=report, revision=revision)
        sampling = replace(settings.proposer_sampling, max_prompt_tokens=0)
        return replace(settings, proposer_sampling=sampling)
    report = replace(report, failures=report.failures // 2)
    revision = replace(revision, history=revision.history // 2)
    return replace(settings, report=report, revision=revision)
