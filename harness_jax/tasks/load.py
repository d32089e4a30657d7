"""Loads the task that `--task` names."""

from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.formats.read import SUFFIXES
from harness_jax.settings import Settings
from harness_jax.tasks.qa import DATASETS, QaTask
from harness_jax.tasks.rows import Reading, RowsTask
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.task import Task


def load_task(
    spec: str,
    description: str | None = None,
    *,
    corpus: str = "",
    index_folder: str = Settings().index_folder,
    reading: Reading = Reading(),  # noqa: B008 (it is frozen)
) -> Task:
    """The task that `spec` names. `description` and `corpus` replace the task's own.

    What is slow to import, such as Reasoning Gym or SciPy, is imported only for its own tasks.
    """
    kind, rest = _split(spec)
    if kind == "terminal":
        raise InputError(
            f"{spec} is work for an agent in a shell, and has no questions for a harness. "
            "Give it to `train` in a config's `tasks`, or to `audit --task`."
        )
    if kind in DATASETS:
        return QaTask(DATASETS[kind], rest, description, corpus, index_folder, reading.blanks)
    path = Path(spec).expanduser()
    if reading.rows is not None or is_table(spec):
        task: Task = RowsTask(path, description, reading)
    elif kind == "gym":
        from harness_jax.tasks.gym.task import GymTask

        task = GymTask(rest, description)
    elif kind == "tfds":
        from harness_jax.tasks.tfds import TfdsTask

        task = TfdsTask(rest, description)
    elif path.suffix.lower() == ".py":
        task = ScriptTask(path, description)
    elif path.suffix.lower() in (".xls", ".xlsm", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")
    else:
        raise InputError(
            f"{spec!r} is not a task. Use gym:FAMILY, hotpotqa:FILE, musique:FILE, 2wiki:FILE, "
            f"tfds:NAME, terminal:FOLDER, a file of rows ({', '.join(SUFFIXES)}), or a .py file "
            "that defines questions(seed, n)."
        )
    if corpus:
        from harness_jax.tasks.retrieval import open_corpus

        task.corpus = open_corpus(Path(corpus).expanduser(), index_folder)  # type: ignore[misc]
    return task


def is_table(spec: str) -> bool:
    return not _split(spec)[0] and Path(spec).suffix.lower() in SUFFIXES


def is_terminal(spec: str) -> bool:
    return _split(spec)[0] == "terminal"


def task_file(spec: str) -> Path | None:
    """The file that a spec names, without its prefix and options."""
    kind, rest = _split(spec)
    if kind in DATASETS:
        return Path(rest.partition("?")[0]).expanduser()
    return None if kind else Path(spec).expanduser()


def task_identity(spec: str) -> Path | str:
    """What two specs of one task share: its file, however that is spelled, or else the spec."""
    return file.resolve() if (file := task_file(spec)) and "?" not in spec else spec


def _split(spec: str) -> tuple[str, str]:
    """The prefix, which is empty for a plain path, and the rest."""
    kind, colon, rest = spec.partition(":")
    known = colon and kind in ("gym", "tfds", "terminal", *DATASETS)
    return (kind, rest) if known else ("", spec)
