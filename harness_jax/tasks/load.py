"""From what the user typed after `--task` to a `Task`."""

from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.settings import Settings
from harness_jax.tasks.jsonl import read_jsonl
from harness_jax.tasks.qa.datasets import DATASETS
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.table import TableTask
from harness_jax.tasks.task import Task


def load_task(
    spec: str,
    description: str | None = None,
    *,
    corpus: str = "",
    index_folder: str = Settings().index_folder,
) -> Task:
    """`description` and `corpus` take the place of the task's own words and documents.

    What is slow to import, such as Reasoning Gym or SciPy, is imported only for its own tasks.
    """
    kind, rest = _split(spec)
    if kind in DATASETS:
        from harness_jax.tasks.qa.task import QaTask

        return QaTask(DATASETS[kind], rest, description, corpus, index_folder)
    task = _without_corpus(kind, rest, description)
    if corpus:
        from harness_jax.tasks.retrieval.corpus import open_corpus

        task.corpus = open_corpus(Path(corpus).expanduser(), index_folder)  # type: ignore[misc]
    return task


def task_file(spec: str) -> Path | None:
    """The file that a spec names, without its prefix and options."""
    kind, rest = _split(spec)
    if kind in DATASETS:
        return Path(rest.partition("?")[0]).expanduser()
    return None if kind else Path(spec).expanduser()


def _split(spec: str) -> tuple[str, str]:
    """The prefix, which is empty for a plain path, and the rest."""
    kind, colon, rest = spec.partition(":")
    return (kind, rest) if colon and kind in ("gym", "tfds", *DATASETS) else ("", spec)


def _without_corpus(kind: str, spec: str, description: str | None) -> Task:
    if kind == "gym":
        from harness_jax.tasks.gym import GymTask

        return GymTask(spec, description)
    if kind == "tfds":
        from harness_jax.tasks.tfds import TfdsTask

        return TfdsTask(spec, description)
    path = Path(spec).expanduser()
    if path.suffix.lower() == ".jsonl":
        return TableTask(path.name, read_jsonl(path), description)
    if path.suffix.lower() == ".py":
        return ScriptTask(path, description)
    raise InputError(
        f"{spec!r} is not a task. Use gym:FAMILY, gym:FAMILY?key=value, hotpotqa:FILE, "
        "musique:FILE, 2wiki:FILE, tfds:NAME, a .jsonl file with `question` and `answer`, or a "
        ".py file that defines questions(seed, n)."
    )
