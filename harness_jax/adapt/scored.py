"""The settings and input columns that a workdir's harness was scored with."""

import contextlib
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from harness_jax.endpoint import is_endpoint, split_spec
from harness_jax.errors import InputError
from harness_jax.formats.table import cell_text, column_key, plain, question_text
from harness_jax.formats.text import MAX_PYTHON_BYTES, read_text
from harness_jax.harness.source import tools_need
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.runs.upgrade import is_renamed, stored_model
from harness_jax.settings import Settings
from harness_jax.settings.load import UserConfig, dotted, with_fields
from harness_jax.tasks.load import is_table

logger = logging.getLogger(__name__)

# No key, address, tools or `unconfined` is among these: a folder must not decide such things.
_FOR_ANY_SOLVER = ("solver_sampling.", "trial.", "share_replies", "seed")
_FOR_THE_SAME_SOLVER = ("solver_endpoint.", "devices.dtype", "sampler.cache_tokens")
_BODY = "solver_endpoint.body"
_SHEETS = (".csv", ".tsv", ".xlsx")


def scored_settings(config: UserConfig) -> Settings:
    """The user's settings, over those that the harness was scored with if it is in a workdir."""
    settings = config.settings
    if os.path.isdir(os.path.expanduser(settings.harness)):  # noqa: PTH111, PTH112 (Never raise.)
        settings = replace(settings, harness=str(Path(settings.harness, "harness.py")))
    if not (settings.harness and (run := find_run(settings.harness))):
        return settings
    stored, same_solver = dotted(run.config), _is_its_solver(settings.solver, run)
    prefixes = _FOR_ANY_SOLVER + _FOR_THE_SAME_SOLVER * same_solver
    fields = {name: value for name, value in stored.items() if name.startswith(prefixes)}
    fields.pop("solver_endpoint.headers", None)  # They may name variables that hold keys.
    _warn_of_config(config, fields)
    given = set(filter(config.sets, stored))
    if stored.get(_BODY) and not (same_solver or _BODY in given):
        _warn(f"it had a {_BODY} for the model {stored['solver']}, which is left out for another")
    fields = {name: value for name, value in fields.items() if name not in given}
    if stored.get("corpus") and "corpus" not in given:
        fields["corpus"] = _stored_corpus(run)
    if stored.get("tools") and "tools" not in given:
        _require_no_tools(run, settings.harness)
    if is_table(settings.task) or settings.task == "rows":
        fields["table.question_columns"] = _columns(run, settings.table.question_columns)
    return with_fields(settings, fields)


def find_run(harness: str) -> RunFolder | None:
    """The run of `adapt` that has this file in its workdir, or among its `harnesses`."""
    folder = Path(os.path.realpath(Path(harness).expanduser())).parent
    folder = folder.parent if folder.name in ("harnesses", "finalists") else folder
    if not is_run_folder(folder):
        return None
    try:
        run = RunFolder.read(folder)
    except InputError:
        if (folder / "harnesses").is_dir():
            raise
        return None  # The run.json is another program's.
    return run if run.command == "adapt" else None


def _is_its_solver(solver: str, run: RunFolder) -> bool:
    """Whether the run used this solver, perhaps at another URL or by another path."""
    if is_endpoint(solver):
        return split_spec(solver)[0] == run.config.get("solver")
    stored, place = run.config.get("solver"), run.config.get("places", {}).get("solver")
    same_name = stored_model(solver) == stored or is_renamed(stored, solver)
    return same_name or os.path.realpath(solver) == place


def _stored_corpus(run: RunFolder) -> str:
    """The run's corpus, looked for from the run's directory and then from ours."""
    typed = run.config["corpus"]
    for place in (run.config.get("places", {}).get("corpus", typed), typed):
        if (path := Path(place).expanduser()).exists():
            return str(path)
    raise InputError(
        f"The harness in {run.path} was scored with --corpus={typed}, which is missing. "
        "Name the one to use with --corpus."
    )


def _require_no_tools(run: RunFolder, harness: str) -> None:
    if tools_need(read_text(Path(harness).expanduser(), MAX_PYTHON_BYTES)):
        raise InputError(
            f"The harness in {run.path} was scored with --tools={run.config['tools']}. "
            "Tools run with your rights, so a workdir cannot choose them: pass them with --tools."
        )


def _columns(run: RunFolder, named: tuple[str, ...]) -> tuple[str, ...]:
    """The columns to read. Several must be the run's own, and a single one may have any name."""
    scored = scored_columns(run).names
    if not scored or len(scored) == len(named) == 1:
        return named
    if named and set(map(column_key, named)) != set(map(column_key, scored)):
        raise InputError(
            f"The harness in {run.path} was scored on the columns {list(scored)}, and "
            f"--question_columns names {list(named)}. Remove that flag, and give the file those."
        )
    return scored


def _warn_of_config(config: UserConfig, scored: Mapping[str, Any]) -> None:
    """Warns of each field that a config file changes, since the user may not have meant to."""
    now = dotted(asdict(config.settings))
    for field in config.in_file:
        if field in scored and now[field] != scored[field] and field not in config.overridden:
            _warn(f"the config sets {field} to {now[field]!r}, and it was {scored[field]!r}")


def _warn(difference: str) -> None:
    logger.warning(f"The harness does not run as it was scored: {difference}.")


@dataclass(frozen=True)
class Columns:
    """The input columns that a harness was scored on, which turn a row into its question."""

    names: tuple[str, ...] = ()  # Empty if they are not known. A mapping is then taken whole.
    from_sheet: bool = False  # Whose cells are read trimmed, and with plain line endings.

    def question(self, given: object) -> str:
        """The text that a harness gets for a string or a row."""
        if isinstance(given, str) and len(self.names) < 2:
            return given
        if isinstance(given, str) and (given := _json_object(given)) is None:
            raise InputError(
                f"This harness was scored on the columns {list(self.names)}. "
                "Give it a mapping of them, not one string."
            )
        if not isinstance(given, Mapping):
            raise InputError(f"A question is a string or a mapping, not {type(given).__name__}.")
        row = {name: self._value(given, name) for name in self.names} or given
        try:
            return question_text({name: self._text(value) for name, value in row.items()})
        except ValueError as error:
            raise InputError(f"This question cannot be read: {error}.") from None

    def _value(self, row: Mapping[Any, Any], name: str) -> Any:
        keys = [key for key in row if column_key(str(key)) == column_key(name)]
        if len(keys) != 1:
            problem = f"has {keys} for" if keys else "lacks"
            raise InputError(
                f"This question {problem} `{name}`. The harness was scored on the columns "
                f"{list(self.names)}, and the keys are {list(row)!r:.200}."
            )
        return row[keys[0]]

    def _text(self, value: Any) -> str:
        text = cell_text(plain(value))
        return text.replace("\r\n", "\n").replace("\r", "\n").strip() if self.from_sheet else text


def scored_columns(run: RunFolder) -> Columns:
    """The columns that a run's questions were made from."""
    task = run.config.get("task", "")
    if not (is_table(task) or task == "rows"):  # The latter were in memory.
        return Columns()
    names = tuple(run.config.get("table", {}).get("question_columns", ()))
    if not names:
        names = _template_columns(run) if run.config.get("template") else ("question",)
    return Columns(names, PurePath(task).suffix.lower() in _SHEETS)


def _template_columns(run: RunFolder) -> tuple[str, ...]:
    """A template's columns, from a stored question and the stored rows: the file may be gone."""
    trials = [
        *(trial for record in run.journal.read("round") for trial in record["feedback"]),
        *(trial for record in run.journal.read("heldout") for trial in record["seed"]),
    ]
    if not trials:
        return ()
    question, splits = trials[0]["question"], run.path / "splits.jsonl"
    for line in splits.read_bytes().splitlines() if splits.exists() else ():
        for column, value in json.loads(line).items():
            with contextlib.suppress(ValueError):
                if cell_text(value) == question:
                    return (column,)
    return tuple(_json_object(question) or ())


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
