"""The share of a question's supporting documents that BM25 finds, with the question as the query.

python experiments/qa_recall.py hotpotqa:hotpot_dev_distractor_v1.json musique:dev.jsonl

Prints a Markdown table of means over the questions that `run` would score.
"""

import asyncio
import statistics
import sys

from absl import app

from harness_jax.errors import InputError
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Corpus, Question

_DEPTHS = (5, 10, 20)


async def recall(corpus: Corpus, question: Question, k: int) -> float:
    found = await corpus.search(question.text, k)
    held = (each for each in question.supporting if not each.absent)
    return statistics.mean(any(corpus.same(each, wanted) for each in found) for wanted in held)


async def table_row(spec: str) -> str:
    task = load_task(spec)
    questions = [q for q in task.questions(None, 0) if any(not d.absent for d in q.supporting)]
    if task.corpus is None or not questions:
        raise InputError(f"{spec} has no supporting documents. Name a multi-hop QA task.")
    means = [statistics.mean([await recall(task.corpus, q, k) for q in questions]) for k in _DEPTHS]
    return f"| `{task.name}` | {len(questions)} | {' | '.join(f'{mean:.3f}' for mean in means)} |"


def main(argv: list[str]) -> None:
    if len(argv) < 2:
        raise app.UsageError("Name at least one task.")
    try:
        rows = [asyncio.run(table_row(spec)) for spec in argv[1:]]
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    print(f"| Task | Questions | {' | '.join(f'Recall@{k}' for k in _DEPTHS)} |")
    print("|---" * (2 + len(_DEPTHS)) + "|", *rows, sep="\n")


if __name__ == "__main__":
    app.run(main)
