"""What a run's trials show: its scores, whether its gain is real, and the caveats in words.

All of it follows from the trials and the rows, so a stored result can be judged again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Self

from harness_jax.adapt.records import (
    CopyFindings,
    HeldoutFindings,
    Leak,
    MeanCost,
    NamedRow,
    RefusedRow,
    ResultRecord,
    RoundRecord,
    ScoringFindings,
)
from harness_jax.formats.text import MAX_PYTHON_BYTES, read_text
from harness_jax.harness import memorising
from harness_jax.harness.report import excerpt
from harness_jax.harness.trial import Trial, at_least, read_trial
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.stats import direction, gain_interval, gain_p_value, score_interval
from harness_jax.tasks.constant import Constant
from harness_jax.tasks.duplicates import duplicate_groups, words
from harness_jax.tasks.graders.text import Golds
from harness_jax.tasks.rows import splits_of
from harness_jax.tasks.task import Question, StartingPoint, Task

_FEW = 30  # Held-out rows. With fewer, a gain of 0.15 is missed more often than found.
_MOST_NAMED = 5  # Rows, in one message.
_HARDLY = 0.25  # A harness that calls the model for this share of questions hardly uses it.
_SPLITS = {"feedback": "feedback", "scoring": "scoring", "heldout": "held-out"}
_HOLDERS = {
    "seed": "The starting harness",
    "final": "The final harness",
    "tools": "The tools' file",
    "corpus": "The corpus",
}
_ENDINGS = {
    "perfect": "The search stopped early, since the harness made no mistake on scoring rows.",
    "plateau": "The search stopped early, after three rounds without a gain.",
}

Pair = tuple[Trial, Trial]
"""The starting and the final harness on one question."""


@dataclass(frozen=True)
class HeldoutRows:
    """A run's rows by split. No row in `heldout` has a near-duplicate in another split."""

    feedback: Sequence[Question]
    scoring: Sequence[Question]
    heldout: Sequence[Question]
    groups: Mapping[str, int]  # Of near-duplicates, by a question's text.
    duplicates: int  # How many held-out rows were left out for having one.
    quoted: Sequence[Question] = ()  # Held-out rows that were left out for being in a harness.

    @classmethod
    def of_task(cls, task: Task, settings: Settings, played: Sequence[RoundRecord] = ()) -> Self:
        """All the rows of a file, or those of a generator that the run has used."""
        counts, seed = settings.questions, settings.seed
        drawn = task.sample("heldout", counts.heldout, seed)
        if not (splits := splits_of(task)):
            return cls._apart(_shown(played), task.sample("scoring", counts.scoring, seed), drawn)
        feedback, scoring = splits.rows("feedback", seed), splits.rows("scoring", seed)
        undrawn = len(splits.rows("heldout", seed)) - len(splits.usable("heldout", seed))
        return cls._apart(feedback, scoring, drawn, splits.duplicates, undrawn)

    @classmethod
    def of_journal(cls, played: Sequence[RoundRecord], heldout: Iterable[Trial]) -> Self:
        """The rows that stored rounds and held-out trials have used."""
        return cls._apart(_shown(played), _scored(played), _asked(heldout))

    @classmethod
    def _apart(
        cls,
        feedback: Sequence[Question],
        scoring: Sequence[Question],
        drawn: Sequence[Question],
        groups: Mapping[str, int] | None = None,
        undrawn: int = 0,
    ) -> Self:
        """Leaves out the `drawn` held-out rows that have a near-duplicate in another split."""
        groups = groups or duplicate_groups([*feedback, *scoring, *drawn])
        seen = {groups[row.text] for row in (*feedback, *scoring)}
        heldout = [row for row in drawn if groups[row.text] not in seen]
        return cls(feedback, scoring, heldout, groups, undrawn + len(drawn) - len(heldout))

    def without_quoted(self, seed: str, final: str) -> Self:
        """Leaves out the few rows whose wording a harness without a leak shares by chance."""
        quoted = memorising.quoted_in_source(seed, self.heldout, self.others)
        if final != seed:
            quoted += memorising.quoted_in_source(final, self.heldout, self.others)
        heldout = [row for row in self.heldout if row not in quoted]
        return replace(self, heldout=heldout, quoted=[*dict.fromkeys(quoted)])

    @property
    def others(self) -> list[Question]:
        return [*self.feedback, *self.scoring]


def source_leak(rows: HeldoutRows, seed: str, final: str) -> Leak | None:
    """Why the held-out rows can give no score, or None if they can."""
    if not rows.heldout:
        return Leak("duplicates", [])
    for source in dict.fromkeys([seed, final]):
        if held := memorising.held_in_source(source, rows.heldout, rows.others):
            return Leak("seed" if source == seed else "final", _named(held))
    if not rows.without_quoted(seed, final).heldout:
        return Leak("final", _named(rows.heldout))
    return None


async def find_leak(
    rows: HeldoutRows, start: StartingPoint, final: str, tools_file: str
) -> Leak | None:
    """As `source_leak`, and the tools' file and the corpus are searched too."""
    if leak := source_leak(rows, start.harness, final):
        return leak
    if tools_file:
        source = read_text(Path(tools_file).expanduser(), MAX_PYTHON_BYTES)
        if held := memorising.held_in_source(source, rows.heldout, rows.others):
            return Leak("tools", _named(held))
    if start.task.corpus is None:
        return None
    held = await memorising.held_in_corpus(start.task.corpus, rows.heldout, rows.others)
    return Leak("corpus", _named(held)) if held else None


def _named(rows: Sequence[Question]) -> list[NamedRow]:
    return [NamedRow(row.item.get("place"), row.text) for row in rows]


def _shown(played: Sequence[RoundRecord]) -> list[Question]:
    return _asked(trial for each in played for trial in each.feedback)


def _scored(played: Sequence[RoundRecord]) -> list[Question]:
    return _asked(t for each in played for _, trials in each.scoring_trials for t in trials)


def _asked(trials: Iterable[Trial]) -> list[Question]:
    return list(dict.fromkeys(Question(trial.question, trial.expected) for trial in trials))


def pairs_record(pairs: Sequence[Pair]) -> Record:
    """The journal's `heldout` record."""
    return {"seed": [asdict(old) for old, _ in pairs], "final": [asdict(new) for _, new in pairs]}


def stored_pairs(record: Record, rows: HeldoutRows) -> list[Pair]:
    """From such a record, the pairs on rows that can test a harness."""
    usable = {row.text for row in rows.heldout}
    pairs = zip(record.get("seed", ()), record.get("final", ()), strict=True)
    return [(read_trial(old), read_trial(new)) for old, new in pairs if old["question"] in usable]


def counted(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that count: those that met no outage or refusal on either side."""
    return [p for p in pairs if None not in (p[0].score, p[1].score) and not _is_refused(p)]


def heldout_findings(
    pairs: Sequence[Pair], rows: HeldoutRows, changed: bool, constant: Constant | None
) -> HeldoutFindings:
    """The scores and the verdict. `constant` is the best constant answer, if it was measured."""
    scored = counted(pairs)
    before, after = ([pair[side].score or 0.0 for pair in scored] for side in (0, 1))
    gains = _gains(scored, rows)
    interval = gain_interval(before, after) if changed else (0.0, 0.0)
    p_value, constant = gain_p_value(gains), constant or _commonest_answer(scored)
    verdict: str = direction(interval, p_value) if changed else "unchanged"
    # No harness may gain by having the rows refused that its start could answer.
    lost = [(old, new) for old, new in pairs if old.score and new.outcome == "refused"]
    if verdict == "better" and lost:
        with_lost = _gains([*scored, *lost], rows)
        p_value = gain_p_value(with_lost) if sum(with_lost) > 0 else 1.0
        verdict = direction(interval, p_value)
    if verdict == "better" and constant and at_least(constant.score, fmean(after)):
        verdict = "no_better_than_constant"
    trials = [trial for pair in scored for trial in (pair if changed else pair[:1])]
    return HeldoutFindings(
        verdict=verdict,
        too_small=len(gains) < _FEW and verdict in ("noise", "unchanged"),
        heldout_questions=len(scored),
        heldout_quoted=_named(rows.quoted),
        heldout_unavailable=sum(None in (old.score, new.score) for old, new in pairs),
        heldout_unaffordable=len(rows.heldout) - len(pairs),
        heldout_refused=_refusals(pairs, rows.heldout),
        heldout_grader_faults=sum(trial.grader_fault for trial in trials),
        heldout_cut_off=sum(any(call.cut_off for call in trial.calls) for trial in trials),
        final_cut_off=sum(any(call.cut_off for call in new.calls) for _, new in scored),
        seed_heldout=fmean(before),
        final_heldout=fmean(after),
        seed_strict=fmean(score == 1 for score in before),
        final_strict=fmean(score == 1 for score in after),
        final_heldout_interval=list(score_interval(after)),
        gain_interval=list(interval),
        gain_p_value=p_value,
        constant=constant,
        solver_share=fmean(bool(new.model_calls) for _, new in scored),
        seed_cost=MeanCost.of([old for old, _ in scored]),
        final_cost=MeanCost.of([new for _, new in scored]),
    )


def scoring_findings(played: Sequence[RoundRecord], rows: HeldoutRows) -> ScoringFindings:
    """The starting and the final harness, each on the scoring rows that it has run."""
    if not played:
        return ScoringFindings(scoring_refused=[])
    first, last = (_scoring_trials(name, played) for name in (played[0].parent, played[-1].kept))
    pairs = list(zip(first, last, strict=False))
    refused = {place for place, pair in enumerate(pairs) if _is_refused(pair)}
    before, after = (
        [score for place, score in enumerate(scores) if place not in refused and score is not None]
        for scores in ([trial.score for trial in first], played[-1].kept_scores)
    )
    refusals = _refusals(pairs, rows.scoring)
    if not (before and after):
        return ScoringFindings(scoring_refused=refusals)
    return ScoringFindings(fmean(before), fmean(after), list(score_interval(after)), refusals)


def outside_labels(pairs: Sequence[Pair], labels: Sequence[str]) -> int | None:
    """How many of the final harness's answers are none of the labels, if the task has any."""
    known = Golds(labels)
    answers = [new.answer for _, new in counted(pairs) if new.answer is not None and new.score != 1]
    return sum(known.given(answer) is None for answer in answers) if labels else None


def copying_findings(final: str, rows: HeldoutRows, played: Sequence[RoundRecord]) -> CopyFindings:
    """Of the rows that the run used, those whose text is in the final harness."""
    splits = {"feedback": _shown(played), "scoring": _scored(played), "heldout": rows.heldout}
    every = [row for some in splits.values() for row in some]
    copied = memorising.copied_rows(final, every)
    # A key that is only a phrase of its row, beside a label, is a keyword rule.
    answers = Counter(row.expected for row in every)
    texts = {*map(words, memorising.texts_in(final))}
    keyed = memorising.memorised(final, every)
    looked_up = [row for row in keyed if answers[row.expected] == 1 or words(row.text) in texts]
    counts = {split: len({*some} & {*copied}) for split, some in splits.items()}
    is_table = len(looked_up) >= memorising.MIN_MEMORISED
    return CopyFindings([row.text for row in copied], counts, is_table)


def looks(results: Iterable[Record]) -> set[int]:
    """The numbers of rounds after which the journal's results scored the held-out rows."""
    return {result["rounds"] for result in results if not result.get("heldout_void")}


def _scoring_trials(name: str, played: Sequence[RoundRecord]) -> Sequence[Trial]:
    """The longest stored run of scoring trials of the harness with this digest."""
    tries = (trials for each in played for own, trials in each.scoring_trials if own == name)
    return max(tries, key=len, default=[])


def _gains(pairs: Sequence[Pair], rows: HeldoutRows) -> list[float]:
    """The gain of each group of near-duplicates, which is one piece of evidence."""
    gains: dict[int, float] = defaultdict(float)
    for old, new in pairs:
        gains[rows.groups[old.question]] += (new.score or 0.0) - (old.score or 0.0)
    return list(gains.values())


def _is_refused(pair: Pair) -> bool:
    return any(trial.outcome == "refused" for trial in pair)


def _refusals(pairs: Sequence[Pair], rows: Sequence[Question]) -> list[RefusedRow]:
    places = {row.text: row.item.get("place") for row in rows}
    return [
        RefusedRow(
            row=places.get(old.question),
            question=old.question,
            harnesses=[name for name, trial in (("seed", old), ("final", new)) if trial.refusal],
            left_out=_is_refused((old, new)),
            detail=new.refusal or old.refusal,
        )
        for old, new in pairs
        if old.refusal or new.refusal
    ]


def _commonest_answer(pairs: Sequence[Pair]) -> Constant | None:
    """A lower bound on the best constant answer, which needs no grading."""
    golds = Counter(trial.expected for trial, _ in pairs if trial.expected is not None)
    for answer, count in golds.most_common(1):
        return Constant(answer, count / len(pairs), count / len(pairs))
    return None


def count(number: int, noun: str) -> str:
    """The number with its noun, as in "1,200 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def why_void(leak: Leak) -> str:
    """Sentences that say why there is no held-out score, and what to do."""
    if not (rows := leak.rows):
        return (
            "Every held-out row has a near-duplicate in another split, so the held-out score is "
            "void. Start again in a new workdir, or add questions that differ more."
        )
    names = ", ".join(map(_name, rows[:_MOST_NAMED])) + ", ..." * (len(rows) > _MOST_NAMED)
    return (
        f"{_HOLDERS[leak.cause]} holds {count(len(rows), 'held-out row')} ({names}), so the "
        "held-out score is void. Take the held-out rows out of it, or test on other rows."
    )


def caveats(result: ResultRecord) -> Iterator[str]:
    """A sentence on each thing that limits how far the result can be trusted."""
    found = result.heldout
    constant = found.constant if found else None
    if found and constant and constant.score and at_least(constant.score, found.final_heldout):
        answer = f"{excerpt(constant.answer, 60)!r}, which scores {constant.score:.2f}"
        yield f"The harness does no better than always answering {answer}."
    if found and (outside := found.outside_labels):
        yield f"{count(outside, 'held-out answer')} of the final harness named none of the labels."
    if twins := result.heldout_duplicates:
        yield f"Left out: {count(twins, 'held-out row')} with a near-duplicate in another split."
    if found and (quoted := found.heldout_quoted):
        rows, names = count(len(quoted), "held-out row"), ", ".join(map(_name, quoted))
        yield f"Left out: {rows} whose wording is also in a harness ({names})."
    if found and (cut := found.heldout_unaffordable):
        yield f"The budget left out {count(cut, 'held-out question')}. Raise it, and run it again."
    if found and (lost := found.heldout_unavailable):
        yield outage(lost)
    yield from _refusal_lines("scoring", result.scoring.scoring_refused)
    yield from _refusal_lines("held-out", found.heldout_refused if found else ())
    if found and (faults := found.heldout_grader_faults):
        yield f"The grader failed on {count(faults, 'held-out answer')}. `run` shows why."
    if found and (cut_off := found.heldout_cut_off):
        whose = "" if found.final_cut_off else " of the starting harness"
        yield (
            f"{count(cut_off, 'held-out answer')}{whose} followed a reply that was cut off at "
            "max_tokens. Raise --config.solver_sampling.max_tokens, or the harness's own limit."
        )
    if (looks := result.heldout_looks) > 1:
        yield (
            f"The same held-out rows have been looked at {looks} times, as rounds were added. "
            "Stopping when they look good flatters the score, so confirm it on new rows."
        )


def remarks(result: ResultRecord) -> Iterator[str]:
    """Sentences on the harness and its search that are worth knowing, and are no faults."""
    share = result.heldout.solver_share if result.heldout else 1
    if share == 0:
        yield "The harness never called the model on a held-out question."
    elif share <= _HARDLY:
        yield f"The harness hardly uses the model: only for {share:.0%} of held-out questions."
    if why := _ENDINGS.get(result.ended):
        yield why
    if result.still_rising:
        yield "The score was still rising in the last round. More --rounds or budget may add to it."


def outage(lost: int) -> str:
    return f"An outage cost {count(lost, 'held-out question')}. The same command fills them in."


def copied(found: CopyFindings) -> str:
    """How many rows of each split have text in the harness, or nothing."""
    counts = [count(n, f"{_SPLITS[split]} row") for split, n in found.copied_counts.items() if n]
    return " and ".join(filter(None, [", ".join(counts[:-1]), *counts[-1:]]))


def _refusal_lines(split: str, refused: Sequence[RefusedRow]) -> Iterator[str]:
    alike = defaultdict(list)
    for each in refused:
        first, *second = each.harnesses
        whose = "" if second else f" for {_HOLDERS[first].lower()} alone"
        fate = "and left out" if each.left_out else "and scored as the harness then answered"
        alike[f"{whose}, {fate}", excerpt(each.detail, 400)].append(_name(each))
    for (fate, detail), names in alike.items():
        yield f"Refused{fate}: {count(len(names), f'{split} row')} ({', '.join(names)}). {detail}"


def _name(row: NamedRow) -> str:
    return row.row or repr(excerpt(row.question, 60))
