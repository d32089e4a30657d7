"""Writes seeded terminal tasks, sound or with a planted defect, and prints the defects as JSON."""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness_jax.chat import stable_hash
from harness_jax.errors import InputError

_NAMES = [
    "ada", "bo", "cyd", "dara", "eli", "fay", "gus", "hana", "ivo", "jun",
    "kai", "lea", "max", "nia", "omar", "pia", "quin", "rae", "sol", "tia",
]  # fmt: skip
_GOODS = ["apples", "beans", "coffee", "dates", "eggs", "flour", "grapes", "honey"]
_SERVICES = ["auth", "billing", "cache", "mail", "queue", "search"]

DEFECTS = ("weak", "leak", "missing", "trivial", "crashing", "flaky", "mismatch")
MAX_COUNT = 100_000

_DOCKERFILE = "FROM debian:bookworm-slim\nWORKDIR /app\nCOPY files/ ./\n"
_OPENING = """#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if "${@:2}"; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \\"$1\\": $held"
}
"""
_SAME = 'same() { [[ -f $1 ]] && diff -qZB "$1" "$2" > /dev/null; }  # But for blank space.\n'
_CLOSING = 'echo "{\\"reward\\": $reward$checks}" > /logs/verifier/reward.json\n'
_LAST_LINES = {
    "crashing": "source /tests/report.sh || exit 1\n",
    "flaky": "reward=$((RANDOM % 2))\n",
    "mismatch": "check wrote_summary.md test -s /app/summary.md\n",
}


@dataclass(frozen=True)
class TaskDraft:
    """The content of a task. Paths are relative to /app. The instruction names the first input."""

    instruction: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    solution: str
    skills: str


def logs(rng: Random) -> TaskDraft:
    level, service = rng.choice(["ERROR", "WARN"]), rng.choice(_SERVICES)
    rows = [
        (rng.choice(["INFO", "INFO", "WARN", "ERROR"]), rng.choice(_SERVICES))
        for _ in range(rng.randint(150, 400))
    ] + [(level, service)] * rng.randint(3, 9)
    rng.shuffle(rows)
    counts = Counter(name for kind, name in rows if kind == level)
    return TaskDraft(
        "Each line of /app/server.log has a time, a level and a service. Write the number of "
        f"{level} lines to /app/total.txt. Write how many of those come from {service} to "
        f"/app/{service}.txt. Each file holds the number alone.",
        {"server.log": _lines(f"t{n}s {kind} {name}" for n, (kind, name) in enumerate(rows))},
        {"total.txt": f"{counts.total()}\n", f"{service}.txt": f"{counts[service]}\n"},
        f"grep -c ' {level} ' server.log > total.txt\n"
        f"grep -c ' {level} {service}$' server.log > {service}.txt\n",
        "Look at a few lines with head. grep -c counts the lines that match, and > saves it.",
    )


def sales(rng: Random) -> TaskDraft:
    rows = [(rng.choice(_GOODS), rng.randint(100, 999)) for _ in range(rng.randint(20, 60))]
    item = rng.choice(_GOODS)
    rows[:3] = [(item, rng.randint(400, 999)) for _ in range(3)]
    rng.shuffle(rows)
    return TaskDraft(
        "/app/sales.csv has a header, and the columns item and amount. Add up the amounts for "
        f"{item}, and write that whole number alone to /app/sum.txt.",
        {"sales.csv": _lines(["item,amount", *(f"{name},{amount}" for name, amount in rows)])},
        {"sum.txt": f"{sum(amount for name, amount in rows if name == item)}\n"},
        f"awk -F, '$1 == \"{item}\" {{ sum += $2 }} END {{ print sum }}' sales.csv > sum.txt\n",
        "awk -F, splits at commas. Add $2 on the rows whose $1 matches, and print it at END.",
    )


def names(rng: Random) -> TaskDraft:
    people = rng.sample(_NAMES, rng.randint(9, 14))
    first, second = people[:-3], people[2:]
    rng.shuffle(second)
    return TaskDraft(
        "/app/monday.txt and /app/tuesday.txt list visitors, one on each line. Write every name "
        "that is in either list to /app/all.txt: once each, one on each line, from a to z.",
        {"monday.txt": _lines(first), "tuesday.txt": _lines(second)},
        {"all.txt": _lines(sorted(people))},
        "sort -u monday.txt tuesday.txt > all.txt\n",
        "sort takes several files, and -u drops the repeats. Check the result with cat.",
    )


def config(rng: Random) -> TaskDraft:
    keys = rng.sample(["port", "workers", "timeout", "retries", "backlog"], 4)
    values = {name: rng.randint(10, 499) for key in keys for name in (key, f"max_{key}")}
    key, value = rng.choice(keys), rng.randint(500, 999)
    before, after = (
        _lines(f"{name}={number}" for name, number in each.items())
        for each in (values, values | {key: value})
    )
    return TaskDraft(
        f"Write /app/new.conf: the same as /app/app.conf, but with the setting {key} set to "
        f"{value}. Every other line stays as it is.",
        {"app.conf": before},
        {"new.conf": after},
        f"sed 's/^{key}=.*/{key}={value}/' app.conf > new.conf\n",
        "Read the file first. sed 's/^KEY=.*/KEY=VALUE/' changes one line; ^ spares longer keys.",
    )


def lengths(rng: Random) -> TaskDraft:
    chosen = rng.sample(_NAMES, rng.randint(4, 7))
    sizes = dict(zip(chosen, rng.sample(range(2, 60), len(chosen)), strict=True))
    inputs = {
        f"notes/{name}.txt": _lines(rng.choices(_GOODS, k=size)) for name, size in sizes.items()
    }
    listed = ", ".join(f"/app/{path}" for path in inputs)
    return TaskDraft(
        f"Count the lines of each of these files: {listed}. Write /app/lengths.txt with one line "
        "for each, the longest first: its number of lines, a space, and its name without folders.",
        inputs,
        {"lengths.txt": _lines(f"{n} {name}.txt" for name, n in Counter(sizes).most_common())},
        f"for name in {' '.join(f'{name}.txt' for name in chosen)}; do\n"
        '  lines=$(wc -l < "notes/$name")\n  echo "$lines $name"\ndone | sort -rn > lengths.txt\n',
        "Loop over the files. wc -l < FILE gives the count alone; sort -rn puts the largest first.",
    )


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


KINDS: Mapping[str, Callable[[Random], TaskDraft]] = {
    kind.__name__: kind for kind in (logs, sales, names, config, lengths)
}


def generate(
    folder: Path,
    count: int,
    seed: int = 0,
    kinds: Collection[str] = tuple(KINDS),
    defects: Sequence[str] = (),
    defect_share: float = 0.5,
) -> dict[str, str | None]:
    """Writes `count` tasks. Returns each one's defect by name; nothing in a task reveals it."""
    _check_names("kind", kinds or [""], KINDS)
    _check_names("defect", defects, DEFECTS)
    if not 1 <= count <= MAX_COUNT or not 0 <= defect_share <= 1:
        raise InputError(f"The count must be from 1 to {MAX_COUNT}, and the share from 0 to 1.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is there already, and not empty. Name a new folder.")
    flawed = Random(stable_hash("defects", seed)).sample(range(count), round(count * defect_share))
    planted = dict(zip(flawed, itertools.cycle(defects)))
    written = {}
    for number, kind in zip(range(count), itertools.cycle(kinds)):
        name = f"{kind}-{seed}-{number:04}"
        written[name] = planted.get(number)
        write_task(folder / name, kind, stable_hash(seed, number), written[name])
    return written


def write_task(folder: Path, kind: str, seed: int, defect: str | None = None) -> None:
    """Writes one task. The same seed gives the same task with or without a defect."""
    draft = KINDS[kind](Random(stable_hash("task", kind, seed)))
    start = dict(draft.inputs)
    if defect == "missing":
        del start[next(iter(start))]
        start["README"] = "Working files go here.\n"
    elif defect in ("leak", "trivial"):
        place = ".cache/" if defect == "leak" else ""
        start |= {place + name: text for name, text in draft.outputs.items()}
    compared = {} if defect == "weak" else draft.outputs
    files = {
        "instruction.md": f"{draft.instruction}\n",
        "task.toml": _config(kind, draft, compared),
        "environment/Dockerfile": _DOCKERFILE,
        **{f"environment/files/{name}": text for name, text in start.items()},
        "tests/test.sh": _verifier(draft, compared, _LAST_LINES.get(defect or "", "")),
        **{f"tests/expected/{name}": text for name, text in compared.items()},
        "solution/solve.sh": f"#!/bin/bash\nset -eo pipefail\ncd /app\n{draft.solution}",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
        (folder / name).chmod(0o755 if name.endswith(".sh") else 0o644)


def _config(kind: str, draft: TaskDraft, compared: Iterable[str]) -> str:
    needs = "".join(f'"right_{name}" = ["wrote_{name}"]\n' for name in compared)
    return (
        f'schema_version = "1.3"\n\n[metadata]\ncategory = "{kind}"\n'
        f"skills = {json.dumps(draft.skills)}\n\n[metadata.prerequisites]\n{needs}\n"
        '[environment]\nnetwork_mode = "no-network"\n'
    )


def _verifier(draft: TaskDraft, compared: Collection[str], last_lines: str) -> str:
    written = (f"check wrote_{name} test -f /app/{name}\n" for name in draft.outputs)
    right = (f"check right_{name} same /app/{name} /tests/expected/{name}\n" for name in compared)
    return "".join([_OPENING, _SAME if compared else "", *written, *right, last_lines, _CLOSING])


def _check_names(what: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"There is no {what} {name!r}. Choose from {', '.join(known)}.")


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()


def main() -> None:
    parser = argparse.ArgumentParser("python -m harness_jax.tasks.terminal", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", type=_split, default=[*KINDS], help=f"of {','.join(KINDS)}")
    parser.add_argument("--defects", type=_split, default=[], help=f"of {','.join(DEFECTS)}")
    parser.add_argument("--defect_share", type=float, default=0.5, help="of the tasks, with one")
    given = vars(parser.parse_args())
    try:
        print(json.dumps(generate(given.pop("out").expanduser(), **given), indent=1))
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
