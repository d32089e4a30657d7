"""From a config file and overrides to checked, frozen `Settings`."""

import ast
import dataclasses
import difflib
import math
import os
import re
import traceback
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from harness_jax.errors import InputError
from harness_jax.formats.text import load_function
from harness_jax.settings import Settings, TaskEntry
from harness_jax.settings.credit import MethodName
from harness_jax.settings.ranges import Range

if TYPE_CHECKING:
    from ml_collections import ConfigDict

Config: TypeAlias = "str | os.PathLike[str] | ConfigDict | Mapping[str, Any]"
"""A shipped config's name, a config file, or the config itself."""

_ITEM = re.compile(r"""(['"])(.*?)\1|([^,\s][^,]*)""")  # Of a list: quoted, or up to a comma.
_NOISE = re.compile(r"""(?s)Other fields present: ".*}"|\\n""")  # In a locked config's errors.
_PACKAGE = Path(__file__).parents[1]
_SHIPPED = (_PACKAGE / "configs", _PACKAGE.parent / "configs")  # In a wheel, and in a checkout.


@dataclasses.dataclass(frozen=True)
class UserConfig:
    """Settings, and which of their fields the user set. A command may choose the others."""

    settings: Settings
    in_file: tuple[str, ...] = ()  # Dotted names, as is the next.
    overridden: tuple[str, ...] = ()  # By a flag or a keyword.

    def sets(self, field: str) -> bool:
        """Whether the user set a field, if only to its default."""
        return field in self.overridden or field in self.in_file


def read_config(config: "Config | None", overrides: Mapping[str, Any]) -> UserConfig:
    """The defaults, then the config, then `overrides`, which are by dotted name and may be text."""
    fields = config_fields(config)
    settings = with_fields(Settings(), fields | dict(overrides))
    return UserConfig(settings, tuple(fields), tuple(overrides))


def read_settings(config: "Config | None", overrides: Mapping[str, Any]) -> Settings:
    """The settings of `read_config`."""
    return read_config(config, overrides).settings


def config_fields(config: "Config | None") -> dict[str, Any]:
    """The fields that a config sets, by dotted name."""
    if isinstance(config, str | os.PathLike):
        return _read_file(os.fspath(config)) if config else {}
    if config is not None and not hasattr(config, "items"):
        raise InputError(f"A config is a name, a path or a ConfigDict, and not {config!r:.80}.")
    return dotted(_assigned(config or {}))


def dotted(sections: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields by dotted name."""
    fields: dict[str, Any] = {}
    for name, value in sections.items():
        is_section = hasattr(value, "items")  # A ConfigDict is no Mapping.
        fields |= dotted(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return fields


def with_fields(settings: Settings, fields: Mapping[str, Any]) -> Settings:
    """The settings with these fields, which are by dotted name, checked and set."""
    for name, value in fields.items():
        settings = _set(settings, name.split("."), value, name)
    return settings


def _read_file(config: str) -> dict[str, Any]:
    folder = next(folder for folder in _SHIPPED if folder.is_dir())
    shipped = {path.stem: path for path in folder.glob("*.py")}
    path = shipped.get(config) or Path(config).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no config {config}. Give a file that defines get_config(), or one of: "
            f"{', '.join(sorted(shipped))}."
        )
    get_config = load_function(path, "get_config()")
    try:
        return dotted(_assigned(get_config()))
    except InputError:  # From the config that it builds on.
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not (lines := [frame.lineno for frame in frames if frame.filename == str(path)]):
            raise InputError(f"{path}: get_config() must return a ConfigDict: {error!r}") from None
        cause = " ".join(_NOISE.sub(" ", str(error)).split())
        raise InputError(f"{path}, line {lines[-1]}: {type(error).__name__}: {cause}") from None


def _assigned(config: Any) -> Any:
    """A config as nested dicts, without the defaults of `base_config` that were never assigned."""
    if not hasattr(config, "get_ref"):  # It is no ConfigDict.
        return config
    return {
        name: _assigned(config[name])
        for name, field in config.items(preserve_field_references=True)
        if not getattr(field, "unassigned", False)
    }


def _set(section: Any, path: list[str], value: Any, name: str) -> Any:
    kinds = type(section).__annotations__
    head, *rest = path
    if head not in kinds or bool(rest) != dataclasses.is_dataclass(kinds[head]):
        known = dotted(dataclasses.asdict(Settings()))
        close = [field for field in known if field.endswith(f".{name}")]
        close += difflib.get_close_matches(name, known, n=1)
        fix = f"Did you mean {close[0]}?" if close else "docs/reference.md lists them all."
        raise InputError(f"A config has no field {name}. {fix}")
    if rest:
        value = _set(getattr(section, head), rest, value, name)
    else:
        value = _checked(name, value, kinds[head])
    return dataclasses.replace(section, **{head: value})


def _checked(name: str, value: Any, kind: Any) -> Any:
    """The value in its field's type, or an `InputError` that names the field."""
    try:
        return _convert(value, kind)
    except ValueError as expected:
        raise InputError(f"{name} is {value!r}, and must be {expected}.") from None


def _convert(value: Any, kind: Any) -> Any:
    """Raises a ValueError that says what was expected."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _number(value, *arguments)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"one of {', '.join(arguments)}")
        return value
    if kind == MethodName | str:
        if ".py:" not in str(value) and value not in (names := typing.get_args(MethodName)):
            raise ValueError(f"FILE.py:NAME, or one of {', '.join(names)}")
        return str(value)
    if TaskEntry in arguments:
        return _task_entry(value)
    if origin is tuple:
        value = [value] if isinstance(value, Path) else value
        if isinstance(value, str) and re.search(r"""\{\s*['"]\w+['"]\s*:""", value):
            value = _with_dicts(value)
        if isinstance(value, str):  # ('a', 'b'), as ml_collections has it, or plain a,b.
            inner = value.strip()[1:-1] if value.strip().startswith(("(", "[")) else value
            value = [item[2] if item[1] else item[3].strip() for item in _ITEM.finditer(inner)]
        if not isinstance(value, list | tuple):
            raise ValueError("a list of names")
        return tuple(_convert(item, arguments[0]) for item in value)
    if kind is bool:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise ValueError("true or false")
        return str(value).lower() in ("true", "1")
    if not isinstance(value, str | Path):
        raise ValueError("text")
    return str(value)


def _with_dicts(text: str) -> list[Any]:
    """A list that holds dicts, as Python or JSON writes it."""
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        raise ValueError('a list such as ["a.csv", {"task": "b.csv", "grader": "f1"}]') from None
    return list(value) if isinstance(value, list | tuple) else [value]


def _task_entry(value: Any) -> str | TaskEntry:
    if isinstance(value, str | Path):
        return str(value)
    if not (hasattr(value, "items") and value.get("task")):
        raise ValueError("a list of tasks, or of dicts that each have a `task`")
    kinds = TaskEntry.__annotations__
    if unknown := [name for name in value if name not in kinds]:
        raise InputError(f"A task has no setting {unknown[0]}. It takes: {', '.join(kinds)}.")
    own = {name: _checked(f"A task's {name}", x, kinds[name]) for name, x in value.items()}
    entry = TaskEntry(**own)
    return entry.task if entry == TaskEntry(entry.task) else entry


def _number(value: Any, kind: type, allowed: Range) -> Any:
    expected = f"{'a whole number' if kind is int else 'a number'} "
    expected += f"above {allowed.low}" if allowed.above else f"of at least {allowed.low}"
    try:
        number = kind(str(value))
    except ValueError:
        raise ValueError(expected) from None
    if not allowed.low <= number < math.inf or (allowed.above and number == allowed.low):
        raise ValueError(expected)
    if number > allowed.high:
        raise ValueError(f"at most {allowed.high}")
    return number
