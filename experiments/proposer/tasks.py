"""The tasks' files: the public ones as they are, and those that training derives from them."""

import csv
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from experiments.proposer import protocol

Rows = list[tuple[str, str]]

_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str.lower,
    lambda label: label.replace(" ", "_"),
    str.title,
    lambda label: label.replace(" ", "-"),
)
_SHORT = 220  # Characters of a question in a hard task, since its examples fill a prompt.


@dataclass(frozen=True)
class Task:
    name: str
    description: str
    grader: str
    rows: Rows
    path: Path


def load_tasks(data: Path, folder: Path) -> dict[str, Task]:
    """Every task by name. Derived ones are written to `folder`."""
    tasks = {}
    for each in json.loads((data / "tasks.json").read_text()):
        path = data / f"{each['name']}.csv"
        with path.open(newline="", encoding="utf-8") as file:
            rows = [(row["question"], row["answer"]) for row in csv.DictReader(file)]
        tasks[each["name"]] = Task(each["name"], each["description"], each["grader"], rows, path)
    folder.mkdir(parents=True, exist_ok=True)
    for name, description, grader, rows in list(_derived(tasks)):
        tasks[name] = Task(name, description, grader, rows[:300], folder / f"{name}.csv")
        if not tasks[name].path.exists():
            with tasks[name].path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("question", "answer"), *tasks[name].rows])
    return tasks


def _derived(tasks: dict[str, Task]) -> Iterator[tuple[str, str, str, Rows]]:
    for number, task in enumerate(tasks[name] for name in protocol.INTENTS):
        spell = _SPELLINGS[number % len(_SPELLINGS)]
        yield task.name, task.description, task.grader, [(q, spell(a)) for q, a in task.rows]
    for domain in protocol.YES_OR_NO:
        yes = [(q, "Yes") for q, a in tasks["clinc_domain"].rows if a == domain]
        no = [(q, "No") for q, a in tasks["clinc_domain"].rows if a != domain][: len(yes)]
        yield f"is_{domain}", f"Say Yes or No: is this request about {domain}?", "choice", yes + no
    address = tasks["us_address"]
    yield address.name, address.description, address.grader, address.rows
    for part in protocol.ADDRESS_PARTS:
        rows = [(q, value) for q, a in address.rows if (value := json.loads(a)[part])]
        yield f"address_{part}", f"Give the {part} in a US address, as written.", "normalised", rows
    for task in (tasks[name] for name in protocol.HARD_TASKS):
        rows = [(q, a) for q, a in task.rows if len(q) <= _SHORT]
        yield task.name, task.description, task.grader, rows
