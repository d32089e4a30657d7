"""The workbench environment: a proposer edits and tries a harness over several turns."""

import asyncio
import contextlib
import logging
import re
import statistics
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from harness_jax.agents.environment import (
    BUILT_IN_OFFERS,
    MALFORMED,
    Attempt,
    Fires,
    Observation,
    Offers,
    Problem,
    Rule,
    opens_with,
    repeats_in_state,
)
from harness_jax.agents.runner import conversation, step_of
from harness_jax.chat import Completion, Message, Sampling, split_reasoning, stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.episode import Step, Verdict
from harness_jax.errors import BadRequestError, UnavailableError
from harness_jax.harness.report import excerpt, trace
from harness_jax.harness.trial import Trial, require_scores
from harness_jax.revise.candidate import Candidate, unchanged
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Proposal, Reviser
from harness_jax.revise.rewards import Reward
from harness_jax.revise.round import Draft, Round
from harness_jax.runs.folder import digest
from harness_jax.settings import ReportSettings, Settings
from harness_jax.tasks.task import Split, StartingPoint

logger = logging.getLogger(__name__)

_CODE_LINE = re.compile(
    r"^[ \t]*(?:`{3}|~{3}|<{4}|>{4})[^\r\n]*|(?:`{3,}\S*|[<>]{4,} ?\w+\S*)(?=[ \t\r]*$)",
    re.MULTILINE,
)
_COMMAND = re.compile(
    r"^[ \t*`#]*(SUBMIT|NO[ _]CHANGE|UNDO|TRACE[ \t]+(\d{1,9}))[ \t*`.\r]*$", re.MULTILINE | re.I
)

_COMMANDS = """\
A revision is run on these questions, and you see its report. Or reply with one of these lines:
TRACE n (every call for question n; their scores: {scores})
UNDO (take back the last revision)
SUBMIT (hand in the program; it may also follow a revision)
Replies left: {left}. After the last, the program is submitted."""
_LAST = "This is your last reply. Revise the program once more, or reply UNDO or SUBMIT."
_TRACE_ROOM = 4  # Times a report's excerpts.

_SKILLS = """\
Find the cause of a failure before you edit: a crash, a prompt that the model misreads, or a right \
reply from which the wrong text is taken. Let code do what is exact, such as arithmetic, search \
and formatting. Make one change at a time, and copy SEARCH lines exactly. Never write the \
report's questions or answers into the program. Undo a revision that tests worse, and submit one \
that tests better."""

_TESTED = "The revision is "  # Opens the result of a test.
_MOVES_A_SCORE = rf"{_TESTED}.* Questions: (?!0 better, 0 worse)"


@dataclass(frozen=True)
class _Case:
    context: Context
    index: int  # Of its sample of feedback questions.
    scoring_index: int  # Of its sample of the others.
    split: Split  # Of the questions that score the submission.


@dataclass(frozen=True)
class WorkbenchEnvironment:
    """Poses each task's starting harness, with its report on one sample of questions."""

    reviser: Reviser
    starts: Sequence[StartingPoint]  # Taken in turn.
    reward: Reward

    @property
    def offers(self) -> Offers:
        return OFFERS

    async def problem(self, index: int) -> Problem:
        scoring_index = 0 if self.reviser.settings.fixed_scoring else index
        return await self._pose(index, index, scoring_index, "scoring")

    async def heldout(self, count: int) -> Sequence[Problem]:
        """Problems whose reports are on samples of the feedback split that training never draws."""

        async def pose(number: int) -> Problem:
            return await self._pose(number, -1 - number, 0, "heldout")

        return await map_concurrently(self.reviser.settings.at_once, pose, range(count))

    @contextlib.asynccontextmanager
    async def open(self, problem: Problem) -> AsyncIterator[Attempt]:
        yield _WorkbenchAttempt(self.reviser, problem.item, self.reward)

    async def _pose(self, number: int, index: int, scoring_index: int, split: Split) -> Problem:
        start = self.starts[number % len(self.starts)]
        context = await self.reviser.context(start.task, start.harness, index)
        questions, _ = self.reviser.draw_questions(start.task, split, scoring_index)
        solved = {_solves(place): ("loads",) for place in range(len(questions))}
        return replace(
            await self._opening(context),
            name=f"{start.task.name}, {'held-out ' * (split == 'heldout')}report {number}",
            skills=_SKILLS,
            prerequisites={"finishes": ("loads",), **solved},
            item=_Case(context, index, scoring_index, split),
        )

    async def _opening(self, context: Context) -> Problem:
        """The first prompt. A request for one token shortens a report that does not fit."""
        settings = self.reviser.settings
        hint = _introduction(context, settings)
        one_token = replace(settings.proposer_sampling, max_tokens=1)
        brief = replace(settings, proposer_sampling=one_token)
        (proposal,) = await replace(self.reviser, settings=brief).propose(context, 1, 0, hint)
        return _as_problem(proposal.prompt, hint)


@dataclass(frozen=True)
class _Action:
    kind: Literal["test", "submit", "undo", "trace", "none"]
    text: str = ""  # Word for word.
    revises: bool = False
    question: int = 0  # Of a trace, from 1.


def _read_action(applied: Candidate) -> _Action:
    """What a reply asks for. Beside a revision only SUBMIT counts, and only after its code."""
    _, reply = split_reasoning(applied.response)
    code = list(_CODE_LINE.finditer(reply)) if applied.status != "no_edit" else []
    start, end = (code[0].start(), code[-1].end()) if code else (0, 0)
    commands = list(_COMMAND.finditer(reply, end))
    command = commands[-1] if commands else None
    word = command[1].upper() if command else ""
    if code and applied.status != "no_change":
        if command and word == "SUBMIT":
            return _Action("submit", reply[start : command.end(1)], revises=True)
        return _Action("test", reply[start:end], revises=True)
    if command is None:  # The same program again says that there is nothing more to change.
        return _Action("submit", reply[start:end]) if code else _Action("none")
    if command[2]:
        return _Action("trace", command[1], question=int(command[2]))
    return _Action("undo" if word == "UNDO" else "submit", command[1])


@dataclass(frozen=True)
class _Version:
    candidate: Candidate
    context: Context  # Its program, with its feedback trials if it was tested.


class _Session:
    """The versions of a program in one episode. `index` is the sample that `context` is on."""

    def __init__(self, reviser: Reviser, context: Context, index: int, scoring_index: int) -> None:
        self._reviser, self._settings, self._start = reviser, reviser.settings, context
        self._index, self._scoring_index = index, scoring_index
        self._round, self._replies = 1, 0
        self._failure: Candidate | None = None
        self._has_valid_action = False
        self._left: int  # Replies, in this round.
        self._begin(context)

    @property
    def submission(self) -> Candidate:
        """The current program, or the last failure if no reply has been valid."""
        if self._failure and not self._has_valid_action:
            return self._failure
        return self._versions[-1].candidate

    async def scored(self, candidate: Candidate, split: Split, index: int) -> Candidate:
        if candidate.source is None or candidate.error:
            return candidate
        trials = await self._reviser.trials(self._start.task, candidate.source, split, index)
        require_scores(trials)
        return replace(candidate, trials=trials)

    async def act(self, reply: str) -> Observation:
        applied = await self._reviser.apply(self._current, reply)
        return await self._take_turn(_read_action(applied), applied)

    async def refuse_cut_off(self, reply: str) -> Observation:
        """Takes the reply as a failed revision, whatever edits or commands it holds."""
        applied = await self._reviser.apply(self._current, Completion(reply, "length", 0, 0))
        return await self._take_turn(_Action("test", revises=True), applied)

    async def _take_turn(self, action: _Action, applied: Candidate) -> Observation:
        self._replies += 1
        self._left -= 1
        lines, error = await self._execute(action, applied)
        done = False
        if not self._left or (action.kind == "submit" and not error):
            lines = [*lines[:1], self._submitted()]
            rounds, turns = self._settings.workbench.rounds, self._settings.agent.turns
            if not (done := self._round == rounds or self._replies == turns):
                lines += await self._next_round()
        if not done:
            lines.append(_menu(self._current, self._left))
        return Observation("\n\n".join(lines), action.text, done, error, self._state)

    @property
    def _current(self) -> Context:
        return self._versions[-1].context

    @property
    def _state(self) -> str:
        if (self._round, self._current.parent) == (1, self._start.parent):
            return ""
        return f"round {self._round}, program {digest(self._current.parent)}"

    def _report(self) -> str:
        """The current program and its report, in the form of a single revision's prompt."""
        return self._current.messages(self._settings)[-1]["content"]

    def _begin(self, context: Context) -> None:
        self._versions = [_Version(unchanged(context.parent), context)]
        self._left = min(self._settings.workbench.turns, self._settings.agent.turns - self._replies)

    async def _execute(self, action: _Action, applied: Candidate) -> tuple[list[str], bool]:
        """The observation's paragraphs, with the outcome first, and whether the action failed."""
        if action.kind == "trace":
            trials = dict(enumerate(self._current.feedback, 1))
            if (trial := trials.get(action.question)) is None or trial.score is None:
                return [f"There is no question {action.question}."], True
            return [_trace_text(action.question, trial, self._settings.report)], False
        if action.kind == "undo":
            if len(self._versions) == 1:
                return ["There is no revision to undo."], True
            self._versions.pop()
            return ["Undone.", self._report()], False
        if action.kind == "none":
            self._failure = applied
            return [f"{MALFORMED} a revision nor a command.\n{applied.error}"], True
        if action.revises and applied.error:
            self._failure = applied
            error = excerpt(applied.error, 1000)
            return [f"That revision failed, so the program is unchanged.\n{error}"], True
        self._has_valid_action = True
        if action.revises:
            return await self._revise(applied, test=action.kind == "test" and self._left > 0), False
        if len(self._versions) == 1:
            same = unchanged(self._current.parent, applied.response)
            self._versions = [_Version(same, self._current)]
        return [], False

    async def _revise(self, applied: Candidate, test: bool) -> list[str]:
        before = self._current
        assert applied.source is not None
        if not test:
            untested = replace(before, parent=applied.source, feedback=())
            self._versions.append(_Version(applied, untested))
            return []
        after = await self._reviser.context(
            before.task, applied.source, self._index, before.history
        )
        require_scores(after.feedback)
        self._versions.append(_Version(applied, after))
        return [_test_result(before.feedback, after.feedback), self._report()]

    def _submitted(self) -> str:
        parent, current = self._versions[0].context, self._current
        if current.parent == parent.parent:
            return "Submitted the program unchanged."
        if not current.feedback:
            return "Submitted an untested revision."
        return f"Submitted a revision that is {_comparison(parent.feedback, current.feedback)}."

    async def _next_round(self) -> list[str]:
        """Chooses the next parent by Eq. 7, and runs it on a new sample of feedback questions."""
        first, last = self._versions[0], self._versions[-1]
        parent = await self.scored(first.candidate, "scoring", self._scoring_index)
        child = await self.scored(last.candidate, "scoring", self._scoring_index)
        played = Round(first.context, parent, [child])
        assert played.kept.source is not None
        self._round, self._index = self._round + 1, stable_hash(self._index)
        task, source = self._start.task, played.kept.source
        self._begin(await self._reviser.context(task, source, self._index, played.history))
        origin = "your revision" if played.kept is child else "the same program as the last"
        rounds = self._settings.workbench.rounds
        return [f"Round {self._round} of {rounds} starts from {origin}.", self._report()]


class _WorkbenchAttempt(_Session):
    def __init__(self, reviser: Reviser, case: _Case, reward: Reward) -> None:
        super().__init__(reviser, case.context, case.index, case.scoring_index)
        self._case, self._reward = case, reward

    async def verify(self) -> Verdict:
        """Scores the submission. ROFT's policy reads the verdict, so it quotes no question."""
        case = self._case
        both = unchanged(case.context.parent), self.submission
        start, candidate = await asyncio.gather(
            *(self.scored(each, case.split, case.scoring_index) for each in both)
        )
        finished = sum(trial.outcome == "ok" for trial in candidate.trials)
        count, scores = len(start.trials), [trial.score for trial in candidate.trials]
        checks = {"loads": candidate.loads, "finishes": finished == count}
        checks |= {_solves(place): scores[place : place + 1] == [1] for place in range(count)}
        output = candidate.error or (
            f"Score {candidate.score:.2f} on {count} other questions, of which {finished} "
            f"finished. The starting harness scores {start.score:.2f}."
        )
        task, parent = case.context.task, case.context.parent
        facts = {"task": task, "parent": parent, "parent_score": start.score, "tokens": None}
        reward = sum(self._reward(candidate, **facts).values())
        return Verdict(candidate.score, checks, output, candidate.source or "", reward)


def _solves(place: int) -> str:
    return f"solves {place + 1}"


async def tested_revisions(
    reviser: Reviser, context: Context, number: int, members: range
) -> list[Draft]:
    """A round's drafts for `adapt`, each the submission of one episode at the workbench.

    An episode that a fault of ours cuts short is left out, unless that happens to all.
    """
    reviser = _for_one_round(reviser)
    hint = _introduction(context, reviser.settings)
    proposals = await reviser.propose(context, len(members), number, hint, members.start)
    faults: list[UnavailableError] = []

    async def draft(member: int) -> Draft | None:
        proposal = proposals[member - members.start]
        try:
            return await _finish_episode(reviser, context, proposal, hint, number, member)
        except UnavailableError as error:
            faults.append(error)
            return None

    drafts = [each for each in await map_concurrently(len(proposals), draft, members) if each]
    if not drafts:
        raise faults[0]
    if faults:
        logger.warning("Round %d loses %d of its episodes. %s", number + 1, len(faults), faults[0])
    return drafts


async def _finish_episode(
    reviser: Reviser, context: Context, proposal: Proposal, hint: str, number: int, member: int
) -> Draft:
    settings, problem = reviser.settings, _as_problem(proposal.prompt, hint)
    session, replies = _Session(reviser, context, number, 0), [proposal.completion]
    seed = settings.seed + settings.proposer_seed
    steps: list[Step] = []
    while True:
        act = session.refuse_cut_off if replies[-1].finish_reason == "length" else session.act
        seen = await act(replies[-1].text)
        steps.append(step_of(replies[-1], seen))
        if seen.done:
            break
        key = stable_hash(seed, "workbench", number, member, len(replies))
        sampling = Sampling(**asdict(settings.proposer_sampling), key=key)
        try:
            replies.append(await reviser.proposer.complete(conversation(problem, steps), sampling))
        except BadRequestError:  # There is no room for another turn.
            break
    submitted = session.submission
    # The submitted reply comes first, so that its diagnosis and manifest are the ones kept.
    outcomes = (f"{n}. {step.observation.splitlines()[0]}" for n, step in enumerate(steps, 1))
    response = "\n".join([submitted.response.rstrip(), "", "[At the workbench]", *outcomes])
    return Draft(replace(submitted, response=response), replies, steps)


def _for_one_round(reviser: Reviser) -> Reviser:
    """The reviser without rounds, which `adapt` has, or retries, which the workbench has."""
    settings = reviser.settings
    settings = replace(
        settings,
        workbench=replace(settings.workbench, rounds=1),
        agent=replace(settings.agent, turns=settings.workbench.turns),
        revision=replace(settings.revision, attempts=1),
    )
    return replace(reviser, settings=settings)


def _menu(context: Context, left: int) -> str:
    if left == 1:
        return _LAST
    scores = ", ".join(
        f"{number}: {trial.score:.2g}"
        for number, trial in enumerate(context.feedback, 1)
        if trial.score is not None
    )
    return _COMMANDS.format(scores=scores, left=left)


def _introduction(context: Context, settings: Settings) -> str:
    """What the first prompt adds to that of a single revision."""
    turns = min(settings.workbench.turns, settings.agent.turns)
    return _menu(context, turns) if settings.workbench.introduce and turns > 1 else ""


def _as_problem(prompt: Sequence[Message], hint: str) -> Problem:
    """A single revision's prompt with the introduction, as a problem that has no name yet."""
    system, request = (message["content"] for message in prompt)
    return Problem("", f"{request}\n\n{hint}" if hint else request, system)


def _comparison(before: Sequence[Trial], after: Sequence[Trial]) -> str:
    old, new = map(statistics.fmean, zip(*_pairs(before, after), strict=True))
    word = "better" if new > old else "worse" if new < old else "no better"
    return f"{word}: {old:.2f} -> {new:.2f}"


def _test_result(before: Sequence[Trial], after: Sequence[Trial]) -> str:
    gains = [new - old for old, new in _pairs(before, after)]
    return (
        f"{_TESTED}{_comparison(before, after)}. Questions: {sum(g > 0 for g in gains)} better, "
        f"{sum(g < 0 for g in gains)} worse, {sum(t.outcome != 'ok' for t in after)} unfinished."
    )


def _trace_text(number: int, trial: Trial, report: ReportSettings) -> str:
    roomy = replace(
        report,
        question_chars=_TRACE_ROOM * report.question_chars,
        excerpt_chars=_TRACE_ROOM * report.excerpt_chars,
    )
    kind = "solved" if trial.score == 1 else "failed"
    return f"Trace of {kind} question {number}.\n{trace(trial, roomy)}"


def _pairs(before: Sequence[Trial], after: Sequence[Trial]) -> list[tuple[float, float]]:
    scores = ((old.score, new.score) for old, new in zip(before, after, strict=True))
    return [(old, new) for old, new in scores if old is not None and new is not None]


def _tests_a_new_revision(instruction: str, steps: Sequence[Step]) -> bool:
    return steps[-1].observation.startswith(_TESTED) and not repeats_in_state(instruction, steps)


def _undoes_a_loss(instruction: str, steps: Sequence[Step]) -> bool:
    untraced = [step for step in steps[:-1] if not step.observation.startswith("Trace of ")]
    return _follows(f"{_TESTED}worse", "Undone")(instruction, [*untraced, steps[-1]])


def _follows(before: str, last: str) -> Fires:
    """A test of how the last two observations open."""
    opened, opens = opens_with(before), opens_with(last)
    return lambda text, steps: len(steps) > 1 and opened(text, steps[:-1]) and opens(text, steps)


_RULES = (
    Rule("tests a new revision", "evidence", _tests_a_new_revision),
    Rule("a test moves a question's score", "evidence", opens_with(_MOVES_A_SCORE)),
    Rule("reads a trace", "evidence", opens_with("Trace of ")),
    Rule("reads a failure's trace", "evidence", opens_with("Trace of failed")),
    Rule("reads a trace of its revision", "evidence", _follows(_TESTED, "Trace of ")),
    Rule("a revision loads", "execution", opens_with(f"{_TESTED}|Submitted an untested")),
    Rule("every trial finishes", "execution", opens_with(f"{_TESTED}.* 0 unfinished")),
    Rule("the feedback score rises", "execution", opens_with(f"{_TESTED}better")),
    Rule("undoes a loss", "execution", _undoes_a_loss),
    Rule("submits a gain", "execution", opens_with("Submitted a revision that is better")),
    Rule("gives no revision or command", "invalidity", opens_with(MALFORMED)),
    Rule("a revision fails", "invalidity", opens_with("That revision failed")),
    Rule("a command is refused", "invalidity", opens_with("There is no ")),
    Rule("repeats an action", "invalidity", repeats_in_state),
    Rule("submits a loss", "invalidity", opens_with("Submitted a revision that is worse")),
)

OFFERS = replace(
    BUILT_IN_OFFERS,
    positive=(r"\A(The|Submitted a) revision (that )?is better",),
    negative=(
        r"\A(The|Submitted a) revision (that )?is (worse|no better)",
        rf"\A(That revision failed|{MALFORMED}|There is no )",
    ),
    rules=_RULES,
)
