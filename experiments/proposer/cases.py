"""The cases of each split. A case is a task, a solver and a parent, and so one report."""

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from experiments.adapt.server import digest
from experiments.proposer import parents, protocol
from experiments.proposer.tasks import Task
from harness_jax.chat import stable_hash
from harness_jax.commands.starts import load_starts
from harness_jax.harness import edits
from harness_jax.harness.examples import task_examples
from harness_jax.revise.prompt import Context
from harness_jax.revise.recipes import portfolio_responses
from harness_jax.settings import Settings, TaskEntry

_PAIRS, _BROKEN, _MORE_PAIRS, _MORE_BROKEN = 5, 4, 8, 6  # For each training task.
_THIRD_PAIRS, _THIRD_BROKEN, _THIRD_SEEDS = 14, 22, 9
_ARITHMETIC = ("gym:products", "gym:basic_arithmetic", "gym:decimal_chain_sum")


@dataclass(frozen=True)
class Case:
    """`pair` is the same for two twins, and otherwise empty."""

    kind: str  # seed, text, plain, portfolio, format, perfect, broken: FAULT or fresh: FAULT.
    task: str
    solver: str
    parent: str
    pair: str = ""
    draw: int = 0  # Tells apart cases that differ only in their report's rows.

    @property
    def id(self) -> str:
        return f"{self.task} {self.solver} {digest(self.parent)[:6]} {self.draw or ''}".strip()

    @property
    def index(self) -> int:
        """Draws its report's rows. Twins that are not trained on have the same."""
        return stable_hash(self.task if self.unseen else self.id)

    @property
    def unseen(self) -> bool:
        return not (self.task in protocol.TRAINING_TASKS or self.task.startswith("gym:"))

    def entry(self, tasks: Mapping[str, Task], url: str, folder: Path) -> dict[str, str]:
        """The case as an entry of a config's `tasks`."""
        folder.mkdir(parents=True, exist_ok=True)
        if not (harness := folder / f"{digest(self.parent)}.py").exists():
            harness.write_text(self.parent)
        own = {"task": self.task, "harness": str(harness), "solver": f"{self.solver}@{url}"}
        if task := tasks.get(self.task):
            own |= {"task": str(task.path), "description": task.description, "grader": task.grader}
        return own


def training_cases(tasks: Mapping[str, Task], corpus: str = "first") -> list[Case]:
    """The cases of the corpus `first`, `more` or `third`."""
    rng = random.Random(0)
    if corpus == "third":
        names = [name for name in protocol.TRAINING_TASKS if tasks[name].grader != "json"]
        cases = [case for name in names for case in _third(tasks[name], rng)]
        cases += [case for name in protocol.FAMILIES for case in _third_of_family(name, rng)]
        return [replace(case, draw=draw) for draw, case in enumerate(cases, 1)]
    if corpus == "more":
        return [case for name in protocol.TRAINING_TASKS for case in _more(tasks[name], rng)]
    cases = [case for name in protocol.TRAINING_TASKS for case in _of_task(tasks[name], rng)]
    cases += [case for name in protocol.FAMILIES for case in _of_family(name, rng)]
    return list({case.id: case for case in cases}.values())


def _of_task(task: Task, rng: random.Random) -> Iterator[Case]:
    name, hard = task.name, task.name in protocol.HARD_TASKS
    working = [*parents.FEW_SHOT, *parents.SEEDS[1:]] if hard else parents.FEW_SHOT
    plain = f"ideal/{name}" if hard else "135m"
    yield from _model_twins("seed", name, parents.SEEDS[0])
    yield Case("seed", name, rng.choice(["135m", "360m"]), rng.choice(parents.SEEDS[1:]))
    yield from _model_twins("plain", name, rng.choice(parents.FEW_SHOT))
    yield Case("portfolio", name, "135m", rng.choice([*recipes(task).values()][:5]))
    for _ in range(_PAIRS + (task.grader != "choice")):
        forms, words = rng.sample([*protocol.FORMS], 2), rng.sample(protocol.WORDS["training"], 2)
        yield from _format_twins(name, plain.split("/")[0], rng.choice(working), forms, words)
    for parent in rng.sample([*parents.FEW_SHOT, *parents.SEEDS], 2):
        yield Case("perfect", name, f"ideal/{name}", parent)
    intact = [*working, parents.CLASSIFIER] if task.grader == "choice" and not hard else working
    choices = [each for parent in intact for each in broken(parent, "training").items()]
    for fault, source in rng.sample(choices, _BROKEN):
        yield Case(f"broken: {fault}", name, plain, source)


def _more(task: Task, rng: random.Random) -> Iterator[Case]:
    """Further formats and faults."""
    name, model = task.name, "ideal" if task.name in protocol.HARD_TASKS else "135m"
    words = iter(rng.sample(protocol.WORDS["more"], 2 * _MORE_PAIRS))
    for _ in range(_MORE_PAIRS):
        forms, parent = rng.sample([*protocol.FORMS], 2), rng.choice(parents.FEW_SHOT)
        yield from _format_twins(name, model, parent, forms, [next(words), next(words)])
    choices = [each for parent in parents.FEW_SHOT for each in broken(parent, "more").items()]
    for fault, source in rng.sample(choices, _MORE_BROKEN):
        yield Case(f"broken: {fault}", name, f"{model}/{name}", source)


def _third(task: Task, rng: random.Random) -> Iterator[Case]:
    """Every kind again, for the second attempt. A JSON task's reports would be too long."""
    name, hard = task.name, task.name in protocol.HARD_TASKS
    working = [*parents.FEW_SHOT, *parents.MORE_FEW_SHOT]
    model = "ideal" if hard else "135m"
    for _ in range(_THIRD_PAIRS):
        forms, words = rng.sample([*protocol.FORMS], 2), rng.sample(protocol.WORDS["third"], 2)
        yield from _format_twins(name, model, rng.choice(working), forms, words)
    splits = "training", "more", "third", "third"
    choices = [x for parent in working for split in splits for x in broken(parent, split).items()]
    for fault, source in rng.sample(choices, _THIRD_BROKEN):
        yield Case(f"broken: {fault}", name, f"{model}/{name}", source)
    for parent in rng.sample([*working, *parents.SEEDS], 3):
        yield Case("perfect", name, f"ideal/{name}", parent)
    if task.grader == "choice" and not hard:
        yield from (Case("plain", name, "135m", parent) for parent in rng.sample(working, 2))
        yield from _seeds(name, _THIRD_SEEDS // 2)
    elif name == "gsm8k":
        yield from _seeds(name, 3 * _THIRD_SEEDS, ("360m",))
    elif not hard:
        yield from _seeds(name, 2 * _THIRD_SEEDS)


def _third_of_family(family: str, rng: random.Random) -> Iterator[Case]:
    name = f"gym:{family}"
    yield from _seeds(name, _THIRD_SEEDS * (1 + (name in _ARITHMETIC)), ("135m",))
    yield from _of_program(family, rng)


def _seeds(task: str, count: int, models: Sequence[str] = ("360m", "135m")) -> Iterator[Case]:
    """Two in three have the seed harness itself. The others get the last of the models."""
    for number in range(count):
        if number % 3 < 2:
            yield Case("seed", task, models[number % len(models)], parents.SEEDS[0])
        else:
            yield Case("seed", task, models[-1], parents.SEEDS[1 + number % 2])


def _of_family(family: str, rng: random.Random) -> Iterator[Case]:
    name = f"gym:{family}"
    for parent in parents.SEEDS:
        yield Case("seed", name, "135m", parent)
    yield Case("seed", name, "360m", parents.SEEDS[0])
    yield from _of_program(family, rng)


def _of_program(family: str, rng: random.Random) -> Iterator[Case]:
    """The family's perfect program, if it has one, and that program broken."""
    name = f"gym:{family}"
    if program := parents.PROGRAMS.get(family):
        yield Case("perfect", name, "135m", program)
        for fault, source in rng.sample([*broken(program, "training").items()], _BROKEN):
            yield Case(f"broken: {fault}", name, "135m", source)


def unseen_cases(split: str) -> list[Case]:
    """The cases of validation or of the test. None is chosen by how it turns out."""
    names = protocol.TEST_TASKS if split == "test" else protocol.VALIDATION_TASKS
    forms, words = [*protocol.FORMS], itertools.cycle(protocol.WORDS[split])
    cases: list[Case] = []
    for number, name in enumerate(names):
        few_shot = [parents.FEW_SHOT[(number + n) % len(parents.FEW_SHOT)] for n in range(4)]
        cases += _model_twins("seed", name, parents.SEEDS[0])
        two_forms = [forms[n % len(forms)] for n in (number, number + 1 + number // 3)]
        cases += _format_twins(name, "360m", few_shot[0], two_forms, [next(words), next(words)])
        cases.append(Case("perfect", name, f"ideal/{name}", few_shot[0]))
        cases.append(Case("perfect", name, f"ideal/{name}", parents.SEEDS[number % 3]))
        for kind, faults in ("broken", split), ("fresh", f"second {split}"):
            for fault, parent in zip(parents.FAULTS.get(faults, ()), few_shot, strict=False):
                cases.append(Case(f"{kind}: {fault}", name, "360m", broken(parent, faults)[fault]))
    if split == "validation":
        cases += [Case("text", x, "360m", parents.SEEDS[0]) for x in protocol.UNLABELLED_TASKS]
    return cases


def twins(cases: Sequence[Case]) -> dict[Case, Case]:
    return {a: b for a in cases for b in cases if a != b and a.pair and a.pair == b.pair}


def _model_twins(kind: str, task: str, parent: str) -> list[Case]:
    return [Case(kind, task, model, parent, f"{task} {kind}") for model in ("135m", "360m")]


def _format_twins(
    task: str, model: str, parent: str, forms: list[str], words: list[tuple[str, str]]
) -> list[Case]:
    names = ["/".join([model, task, form, *x]) for form, x in zip(forms, words, strict=True)]
    return [Case("format", task, name, parent, digest([names, parent])[:8]) for name in names]


def broken(parent: str, split: str) -> dict[str, str]:
    """The parent with each of the split's faults that applies to it."""
    faulty = {name: re.sub(*fault, parent) for name, fault in parents.FAULTS[split].items()}
    return {name: source for name, source in faulty.items() if source != parent}


def recipes(task: Task) -> dict[str, str]:
    """The portfolio's harnesses for a task, by name."""
    entry = TaskEntry(str(task.path), task.description, task.grader)
    (start,) = load_starts([entry], Settings()).values()
    context = Context(start.task, start.harness, (), examples=task_examples(start.task, Settings()))
    responses = portfolio_responses(context, task.description).items()
    return {name: edits.apply("", text, "solve").source or "" for name, text in responses}
