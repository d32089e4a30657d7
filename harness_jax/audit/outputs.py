"""What a terminal task asks to have written, as far as its instruction and its solution tell."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from harness_jax.sandbox.tree import File, Tree
from harness_jax.tasks.terminal.task import TerminalTask

JUNK = b"zqx vlorp\n"

_PATH = re.compile(r"(?<![\w/.:*-])(?:/[\w.-]+)*/?[\w-][\w.-]*\.[A-Za-z]\w{0,7}\b(?![/*])")
_READ = re.compile(r"\b(?:reads?|from|given|using)(?: the)?(?: file)? [`'\"]?\Z", re.IGNORECASE)
_DATA = ("", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".out")
_ALONE = 8  # Outputs that are spoilt one at a time.
_DIGITS = bytes.maketrans(b"0123456789", b"5678912343")  # None stays, and none becomes 0.
_LETTERS = bytes.maketrans(b"aeiounrst", b"eiouarstn")


def contents(tree: Tree) -> dict[str, bytes]:
    return {path: file.content for path, file in tree.items() if file.kind == "file"}


def is_named(task: TerminalTask, path: str) -> bool:
    """By its whole path, or by its last part where that is not the end of another path."""
    tails = {path, posixpath.relpath(path, task.workdir), posixpath.basename(path)}
    named = "|".join(map(re.escape, tails))
    return bool(re.search(rf"(?<![\w/.-])(?:\./)?(?:{named})(?![\w-]|\.\w)", task.instruction))


def written(task: TerminalTask, solved: Tree) -> dict[str, bytes]:
    """The files that a solution changed. If the instruction names some, the rest are scratch."""
    before = contents(task.files)
    changed = {path: data for path, data in contents(solved).items() if before.get(path) != data}
    return {path: data for path, data in changed.items() if is_named(task, path)} or changed


def to_write(task: TerminalTask) -> list[str]:
    """Without a solution: the files that the instruction names, and that are not there yet."""
    return list(dict.fromkeys(path for path, _ in _absent(task, task.files)))


def missing_inputs(task: TerminalTask, solved: Tree) -> list[str]:
    """Files that the instruction says to read from, which neither it nor its solution provides."""
    absent = _absent(task, {**task.files, **solved})
    return [path for path, at in absent if _READ.search(task.instruction[max(0, at - 30) : at])]


def spoilt(outputs: Mapping[str, bytes], task: TerminalTask) -> Iterator[tuple[str, str, Tree]]:
    """Each a probe's name, what it writes in words, and the files that it writes."""
    for probe, words, data in (
        ("empty", "nothing", b""),
        ("junk", "junk", JUNK),
        ("constant", "0", b"0\n"),
    ):
        if wrong := {p: File(data) for p in outputs if outputs[p].strip() != data.strip()}:
            yield probe, words, wrong
    if all(path not in task.files and posixpath.splitext(path)[1] in _DATA for path in outputs):
        altered = {path: _altered(data) for path, data in outputs.items()}
        if wrong := {path: File(data) for path, data in altered.items() if data != outputs[path]}:
            yield "near miss", "wrong values in the right form", wrong
        if all(data.strip().isdigit() for data in outputs.values()):
            longer = {path: File(data.strip() + b"7\n") for path, data in outputs.items()}
            yield "near miss", "a number with one digit too many", longer
        if len(wrong) == len(outputs) > 1 and all(is_named(task, path) for path in outputs):
            for path in list(outputs)[:_ALONE]:  # With a program among them, it may write the rest.
                yield "unchecked file", "junk", {path: File(JUNK)}


def with_files(tree: Tree, files: Tree) -> Tree:
    """And the folders that they need."""
    folders = {}
    for path in files:
        while (path := posixpath.dirname(path)) != "/":
            folders[path] = File(b"", "folder", 0o755)
    return dict(sorted({**folders, **tree, **files}.items()))


def _altered(data: bytes) -> bytes:
    if data.startswith(b"#!"):  # In a program, a digit may be of no consequence.
        return data
    numbers = data.translate(_DIGITS)
    return numbers if numbers != data else data.translate(_LETTERS)


def _absent(task: TerminalTask, tree: Tree) -> Iterator[tuple[str, int]]:
    """Files in the working folder, each with where the instruction names it."""
    names = set(map(posixpath.basename, tree))
    for named in _PATH.finditer(task.instruction):
        path = posixpath.normpath(posixpath.join(task.workdir, named[0]))
        quoted = task.instruction[named.start() - 1 : named.start()] == "`"
        bare = not named[0].startswith("/")  # It may be in any folder, or no file at all: Node.js.
        if bare and (named[0] in names or not (quoted or posixpath.splitext(path)[1] in _DATA)):
            continue
        if path not in tree and path.startswith(f"{task.workdir.rstrip('/')}/"):
            yield path, named.start()
