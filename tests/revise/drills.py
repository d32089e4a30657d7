"""Small generated task files, each of which one scripted recipe solves."""

import json
import random
from fractions import Fraction
from pathlib import Path

Item = tuple[str, object]  # A question and its answer.
Rng = random.Random

_ROWS = 240
# fmt: off
WORDS = (
    "anchor", "basket", "candle", "dragon", "engine", "forest", "garden", "hammer", "island",
    "jacket", "kitten", "ladder", "magnet", "needle", "orange", "pencil", "rabbit", "saddle",
    "tunnel", "violin", "window", "yellow", "bridge", "castle", "meadow", "pepper",
)
NAMES = (
    "Alice", "Bruno", "Carla", "David", "Elena", "Felix", "Greta", "Hugo", "Irene", "Jonas",
    "Karen", "Leon", "Maria", "Nina", "Oscar", "Paula", "Rosa", "Simon", "Tina", "Victor",
)
SURNAMES = (
    "Adler", "Baker", "Costa", "Dunn", "Ellis", "Frost", "Grant", "Hayes", "Irwin", "Keller",
    "Lopez", "Mason",
)
CITIES = (
    "Paris", "Rome", "Berlin", "Madrid", "Vienna", "Oslo", "Lisbon", "Dublin", "Prague", "Athens",
    "Cairo", "Tokyo",
)
JOBS = (
    "baker", "nurse", "pilot", "farmer", "lawyer", "painter", "teacher", "sailor", "dentist",
    "plumber",
)
# fmt: on


def fraction_sums(rng: Rng) -> Item:
    a, b = (f"{rng.randint(1, 9)}/{rng.randint(10, 30)}" for _ in range(2))
    return f"What is {a} + {b}? Give one fraction.", Fraction(a) + Fraction(b)


def missing_numbers(rng: Rng) -> Item:
    n, a, b = rng.randint(2, 60), rng.randint(2, 9), rng.randint(1, 30)
    return f"Which number n makes this true: {a}*(n + {b}) = {a * (n + b)}", n


def way_back(rng: Rng) -> Item:
    stops = rng.sample(CITIES, rng.randint(3, 5))
    ask = rng.choice(["Name the stops in the opposite order", "Give the route in reverse"])
    return f"{ask}: {', '.join(stops)}", ", ".join(reversed(stops))


def shelf_labels(rng: Rng) -> Item:
    labels = [f"{word[0].upper()}{rng.randint(1, 9)}" for word in rng.sample(WORDS, 5)]
    order = rng.choice(["ascending", "descending"])
    answer = sorted(labels, reverse=order == "descending")
    return f"Sort the shelf labels, {order}: {', '.join(labels)}", ", ".join(answer)


def trades(rng: Rng) -> Item:
    people = dict(zip(rng.sample(NAMES, 7), rng.sample(JOBS, 7), strict=True))
    facts = " ".join(f"{name} works as a {job}." for name, job in people.items())
    name = rng.choice(list(people))
    return f"{facts} Who works as a {people[name]}?", name


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for drill in fraction_sums, missing_numbers, way_back, shelf_labels, trades:
        rng = Rng(drill.__name__)
        items = dict(drill(rng) for _ in range(_ROWS))
        rows = [{"question": question, "answer": str(answer)} for question, answer in items.items()]
        _save(folder / f"{drill.__name__}.jsonl", rows)
    _save(folder / "offices.jsonl", _offices())


def _offices() -> list[dict[str, object]]:
    """In HotpotQA's format. The corpus is every row's passages, and a second hop needs the link."""
    rng, question = Rng("offices"), "In which city is the employer of {name} based?"
    passages = ["{name} has a job at {link}.", "{link} has its office in {answer}."]
    names = [f"{name} {surname}" for name in NAMES for surname in SURNAMES]
    links = [f"{a.title()}{b}" for a in WORDS for b in ("ware", "line", "works", "field", "star")]
    rows: list[dict[str, object]] = []
    for name, link in zip(rng.sample(names, len(links)), links, strict=True):
        words = {"name": name, "link": link, "answer": rng.choice(CITIES)}
        titled = list(zip((name, link), passages, strict=False))
        rows.append(
            {
                "_id": name,
                "question": question.format(**words),
                "answer": words["answer"],
                "context": [[title, [text.format(**words)]] for title, text in titled],
                "supporting_facts": [[title, 0] for title, _ in titled],
            }
        )
    return rows


def _save(path: Path, rows: list[dict[str, object]] | list[dict[str, str]]) -> None:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
