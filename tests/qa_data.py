"""Small invented data sets in the official shapes.

Question `i` asks where the founder of `company(i)` was born, and its answer is `town(i)`. One
supporting paragraph names the founder, `person(i)`, and the other names the town.
"""

import bz2
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

TYPES = ("comparison", "inference", "compositional", "bridge_comparison")
HOPS = ("2hop", "2hop", "3hop1", "4hop2")


def company(i):
    return f"Firm{i}x"


def person(i):
    return f"Person{i}x"


def town(i):
    return f"Town{i}x"


def question(i):
    return f"Where was the founder of {company(i)} born?"


def paragraphs(i):
    """Each a title and sentences: a distractor that all share, then the two supporting ones."""
    return [
        ("Weather", ["Rain falls in spring.", "Snow falls in winter."]),
        (company(i), [f"{company(i)} makes kettles.", f"Its founder is {person(i)}."]),
        (person(i), [f"{person(i)} was born in {town(i)}.", "Little else is known."]),
    ]


def hotpotqa_record(i):
    return {
        "_id": f"{i:024x}",
        "question": question(i),
        "answer": town(i),
        "type": "bridge",
        "level": "hard",
        "supporting_facts": [[company(i), 1], [person(i), 0]],
        "context": [[title, [first, f" {second}"]] for title, (first, second) in paragraphs(i)],
    }


def musique_record(i):
    return {
        "id": f"{HOPS[i % 4]}__{i}",
        "paragraphs": [
            {"idx": j, "title": title, "paragraph_text": " ".join(lines), "is_supporting": j > 0}
            for j, (title, lines) in enumerate(paragraphs(i))
        ],
        "question": question(i),
        "question_decomposition": [
            {"id": 1, "question": "founder", "answer": person(i), "paragraph_support_idx": 1},
            {"id": 2, "question": "#1 >> born in", "answer": town(i), "paragraph_support_idx": 2},
        ],
        "answer": town(i),
        "answer_aliases": [f"Old {town(i)}"],
        "answerable": True,
    }


def two_wiki_record(i):
    return {
        "_id": f"{i:032x}",
        "type": TYPES[i % 4],
        "question": question(i),
        "context": [[title, sentences] for title, sentences in paragraphs(i)],
        "supporting_facts": [[company(i), 1], [person(i), 0]],
        "evidences": [[company(i), "founded by", person(i)], [person(i), "born in", town(i)]],
        "answer": town(i),
        "answer_id": f"Q{i}",
    }


def write_records(path, records):
    """A JSON array, JSON lines or Parquet, as the name ends."""
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        path.write_text(_lines(records) if path.suffix == ".jsonl" else json.dumps(records))
    return path


def write_hotpotqa(path, count):
    return write_records(path, [hotpotqa_record(i) for i in range(count)])


def write_musique(path, count):
    return write_records(path, [musique_record(i) for i in range(count)])


def write_2wiki(path, count):
    return write_records(path, [two_wiki_record(i) for i in range(count)])


def write_abstracts(path, passages):
    """The Wikipedia dump as downloaded. Each passage is a `Passage`, or a title and a text."""
    pairs = [(p.title, p.text) if hasattr(p, "title") else p for p in passages]
    records = [
        {"id": str(i), "url": "", "title": title, "text": [text] if text else [], "charoffset": []}
        for i, (title, text) in enumerate(pairs)
    ]
    with tarfile.open(path, "w:bz2") as archive:
        for number, start in enumerate(range(0, len(records), 10)):
            packed = bz2.compress(_lines(records[start : start + 10]).encode())
            member = tarfile.TarInfo(f"enwiki-abstracts/AA/wiki_{number:02}.bz2")
            member.size = len(packed)
            archive.addfile(member, io.BytesIO(packed))
    return path


def _lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
