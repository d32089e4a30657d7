"""`tfds:NAME?split=...&question=a,b&answer=c&data_dir=...`: a prepared data set as a task."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.graders.text import is_stated
from harness_jax.tasks.options import read_options
from harness_jax.tasks.qa.scoring import tokens
from harness_jax.tasks.records import tell
from harness_jax.tasks.table import TableTask
from harness_jax.tasks.task import Grade, Question
from harness_jax.tasks.tfds_records import Prepared, without_cloud

_OPTIONS = {"split": "NAME", "question": "A,B", "answer": "C", "data_dir": "PATH"}
_SPLITS = ("validation", "test", "train")  # In order of preference, as are the answers.
_SQUAD_ANSWERS = ("answers", "answers/text")
_ANSWERS = ("short_answer", "answer", *_SQUAD_ANSWERS)  # GSM8K's `answer` is the whole working.


class TfdsTask(TableTask):
    def __init__(self, spec: str, description: str | None = None) -> None:
        name, options = _parse(spec)
        data_dir = options.get("data_dir") or os.environ.get("TFDS_DATA_DIR")
        data_dir = os.path.expanduser(data_dir or "~/tensorflow_datasets")  # noqa: PTH111 (gs://)
        with without_cloud(data_dir):
            data = Prepared(name, data_dir)
            asked, answer = _choose_features(name, options, sorted(data.features))
            split = options.get("split") or next(
                s for s in (*_SPLITS, *data.splits) if s in data.splits
            )
            rows = data.rows(split, [*asked, answer])
        questions = [question for row in rows if (question := _question(row))]
        if not questions:
            raise InputError(
                f"{name} has no record with both a question and an answer in {split}. Choose "
                f"another ?split= from {', '.join(data.splits)}."
            )
        skipped = {"skipped {} records without a question or an answer": len(rows) - len(questions)}
        tell(Path(name), Counter(skipped))
        self._squad = answer in _SQUAD_ANSWERS
        self.multiline = any(all("\n" in gold for gold in q.item["answers"]) for q in questions)
        super().__init__(f"tfds:{spec}", questions, description)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        same = _same_for_squad if self._squad else is_stated
        return Grade(float(any(same(answer, gold) for gold in question.item["answers"])))


def _same_for_squad(*texts: str) -> bool:
    """An answer without tokens is kept whole, or nothing at all would match "A"."""
    return (
        len({" ".join(tokens(text.casefold())) or text.strip().casefold() for text in texts}) == 1
    )


def _parse(spec: str) -> tuple[str, dict[str, str]]:
    name, _, query = spec.partition("?")
    if not name:
        raise InputError("tfds: needs a data set's name, as in tfds:gsm8k or tfds:mrqa/hotpot_qa.")
    return name, read_options(f"tfds:{name}", query, _OPTIONS)


def _choose_features(
    name: str, options: dict[str, str], features: Sequence[str]
) -> tuple[list[str], str]:
    """Those that make up the question, and the one that holds the accepted answers."""
    usual = "context,question" if "context" in features else "question"
    asked = [each.strip() for each in options.get("question", usual).split(",")]
    answer = options.get("answer") or next((a for a in _ANSWERS if a in features), "answer")
    if missing := [each for each in (*asked, answer) if each not in features]:
        raise InputError(
            f"{name} has no feature {' or '.join(map(repr, missing))} of text or numbers. Write "
            f"tfds:{name}?question=A,B&answer=C, with these to choose from: {', '.join(features)}."
        )
    if answer in asked:
        raise InputError(f"{answer!r} is both in {name}'s question and its answer. Choose another.")
    return asked, answer


def _question(row: list[list[str]]) -> Question | None:
    """A blank line parts the question's features, and a list has one item on each line."""
    *parts, answers = ([text.strip() for text in values if text.strip()] for values in row)
    text = "\n\n".join("\n".join(part) for part in parts if part)
    return Question(text, answers[0], {"answers": answers}) if parts[-1] and answers else None
