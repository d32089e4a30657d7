"""Folders of runs that never ran, of any size. `say` may replace every text in them."""

import json
import math
import re
from dataclasses import asdict
from statistics import fmean

from harness_jax.evaluate.results import Family, JournalIndex, Plan
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.stats import gain_interval, score_interval
from harness_jax.train.revisions import RevisionGroup, revision_metrics

TEAMS = ("billing", "shipping", "returns")
TICKETS = ("I was charged twice for order {}.", "Where is parcel {}?", "Order {} came broken.")


def same(text):
    return text


def harness(level, say=same):
    hint = say(f"Name one team: {', '.join(TEAMS)}. Hint {level}.") if level else ""
    prompt = f'question + """ {hint}"""' if level else "question"
    return f"def solve(model, question):\n    reply = model({prompt})\n    return reply.strip()\n"


def trial(number, right, say=same, calls=1):
    """Each call takes 100 tokens. A wrong answer is the next team."""
    question, expected = say(TICKETS[number % 3].format(number)), say(TEAMS[number % 3])
    answer = expected if right else say(TEAMS[(number + 1) % 3])
    request = say(f"{question} Name one team.")
    call = {"kind": "model", "request": request, "reply": answer, "cut_off": False, "tokens": 100}
    return {
        "question": question,
        "expected": expected,
        "answer": answer,
        "score": float(right),
        "outcome": "ok",
        "detail": "" if right else say("Wrong team."),
        "calls": [call] * calls,
        "grader_fault": False,
    }


def trials(count, level, say=same, first=0):
    """Of each ten, `level` + 2 are right: a revision fixes `level` + 1 and breaks the first."""
    right = range(1, level + 3) if level else range(2)
    return [trial(first + n, n % 10 in right, say, 1 + (level > 2)) for n in range(count)]


def candidate(folder, level, count, say=same):
    """Level None is an edit that does not apply."""
    if level is None:
        failed = {"status": "no_match", "harness": None, "trials": [], "score": 0.0}
        return failed | {"response": say("Trim the reply."), "error": say("No line matches.")}
    source, scored = harness(level, say), trials(count, level, say)
    diagnosis = say(f"The solver answers in sentences, so give it hint {level}.")
    return {
        "response": f"{diagnosis}\n```python\n{source}```",
        "status": "rewritten",
        "error": "",
        "harness": folder.save_harness(source),
        "trials": scored,
        "score": mean(scored),
    }


def mean(scored):
    return fmean(each["score"] for each in scored)


def open_folder(path, command, say, **config):
    names = {"solver": say("small-model"), "proposer": say("large-model")}
    return RunFolder.open(path, command, asdict(Settings()) | names | config)


def adapt_run(path, count=10, rounds=2, say=same, finished=True):
    """Round n keeps level 2n, beside a weaker candidate and a failed one."""
    config = {"task": say("/home/me/tickets.csv"), "rounds": rounds, "candidates": 3}
    folder = open_folder(path, "adapt", say, **config)
    parent = seed = candidate(folder, 0, count, say)
    for number in range(rounds):
        levels = 2 * number + 1, 2 * number + 2, None
        candidates = [candidate(folder, level, count, say) for level in levels]
        folder.journal.append(
            "round",
            number=number,
            parent=parent["harness"],
            kept=candidates[1]["harness"],
            **({} if number else {"parent_trials": seed["trials"]}),
            parent_scores=[each["score"] for each in parent["trials"]],
            feedback=trials(2, 2 * number, say, first=90_000),
            candidates=[each | {"diagnosis": "", "ended_early": ""} for each in candidates],
            kept_scores=[each["score"] for each in candidates[1]["trials"]],
            history=[],
        )
        parent = candidates[1]
    if finished:
        first, last = (trials(count, level, say, first=30_000) for level in (0, 2 * rounds))
        folder.journal.append("heldout", seed=first, final=last)
        before, after = ([each["score"] for each in scored] for scored in (first, last))
        folder.journal.append(
            "result",
            rounds=rounds,
            final=parent["harness"],
            stopped="",
            budget={},
            spent={"seconds": 0, "roles": {}},
            constant=None,
            heldout_unaffordable=0,
            heldout_questions=count,
            seed_heldout=fmean(before),
            final_heldout=fmean(after),
            final_heldout_interval=score_interval(after),
            gain_interval=gain_interval(before, after),
        )
    return folder


def grpo_run(path, count=10, steps=2, say=same):
    """Each update has one group: two revisions that improve as it goes, and a failed edit."""
    questions = {"feedback": 2, "scoring": count}
    config = {"tasks": [say("tickets.csv")], "steps": steps, "contexts": 1, "group_size": 3}
    folder = open_folder(path, "train", say, method="grpo", questions=questions, **config)
    for step in range(steps):
        levels = 1 + 4 * step // steps, 2 + 4 * step // steps + step % 2, None
        candidates = [candidate(folder, level, count, say) for level in levels]
        terms = [{"score": c["score"], say("loads"): 0.1 * (not c["error"])} for c in candidates]
        record = {
            "index": step,
            "task": say("tickets.csv"),
            "feedback": trials(2, 0, say),
            "parent": folder.save_harness(harness(0)),
            "candidates": [each | {"parses": not each["error"]} for each in candidates],
            "prompt_ids": [1] * 50,
            "token_ids": [[2] * 7] * 3,
            "logprobs": [[-1.0] * 7] * 3,
            "finish_reasons": ["stop"] * 3,
            "thoughts": [""] * 3,
            "terms": terms,
            "rewards": [sum(each.values()) for each in terms],
            "heir": None,
            "seconds": {"feedback": 1.0, "proposing": 20.0, "trials": 6.0},
        }
        folder.journal.append("group", **record)
        group = RevisionGroup.from_json(record, folder, Settings())
        metrics = revision_metrics([group]) | learned(step) | {"loss": 0.1 * math.sin(step)}
        folder.journal.append("update", step=step + 1, metrics=metrics)
    return folder


def sft_run(path, steps=10):
    folder = open_folder(path, "train", same, method="sft", examples="examples.jsonl", steps=steps)
    for step in range(steps):
        folder.journal.append("update", step=step + 1, metrics=learned(step))
    return folder


def learned(step):
    falling = {"loss": 4 / (1 + step) ** 0.5, "entropy": 2 / (2 + step) ** 0.3}
    steady = {"tokens": 21.0, "learning_rate": 1e-5, "time/learning": 3.0}
    return falling | steady | {"grad_norm": 1 + 0.2 * math.sin(step)}


def evaluate_run(path, count=10, tasks=1, say=same, finished=True):
    """Base keeps level 1, and RL level 5. Each also proposes that, and a failed edit."""
    labels, specs = {say("Base"): 1, say("RL"): 5}, [say(f"task{n}.csv") for n in range(tasks)]
    config = {"tasks": specs, "proposers": [*labels], "rounds": 1}
    folder = open_folder(path, "evaluate", say, **config)
    journal, seed = JournalIndex(folder), folder.save_harness(harness(0))
    for spec in specs:
        for label, level in {None: 0, **labels}.items():
            good, bad = (candidate(folder, each, count, say) for each in (level, None))
            journal.put("trials", spec, good["harness"], "scoring", 0, 0, trials=good["trials"])
            if finished:
                scored = [t | {"functional": 0.0} for t in trials(count, level, say, 30_000)]
                kind = {"harness_kind": "single call", "composes": False}
                journal.put("heldout", spec, good["harness"], trials=scored, **kind)
            if label:
                usual = {"trials": [], "attempts": 1, "finish_reason": "stop"}
                both = [each | usual | {"failed": each is bad} for each in (good, bad)]
                journal.put("proposer", label, model=say("large-model"))
                completion = {"prompt_tokens": 500, "completion_tokens": 70}
                journal.put("reply", label, spec, completion=completion)
                journal.put("proposals", spec, label, 1, candidates=both)
                kept = {"kept": good["harness"], "kept_score": good["score"], "parent_score": 0.2}
                journal.put("round", spec, label, 1, 1, candidates=both, **kept)
        if finished:
            asked = [{"question": t["question"], "expected": t["expected"]} for t in scored]
            journal.put("questions", spec, heldout=asked, constant={"score": 0.3, "strict": 0.3})
    if finished:
        families = [Family(spec, spec, False, seed, None) for spec in specs]
        journal.put("plan", **asdict(Plan(families, [*labels], "gym", 1, 2, 1, 1, 2)))
    return folder


def segments(folder, kind):
    return sorted((folder.path / "journal" / "host0").glob(f"*-{kind}.json"))


def rewrite(folder, kind, change, place=-1):
    segment = segments(folder, kind)[place]
    change(record := json.loads(segment.read_text()))
    segment.write_text(json.dumps(record))


def ended_early_run(path):
    """Its only round keeps the seed. Two revisions ran on 4 of the seed's failures, fixing none."""

    def drop(record):
        for each in record["candidates"][:2]:
            each |= {"trials": each["trials"][6:], "score": None, "ended_early": "dropped"}
        record["kept"] = record["parent"]

    rewrite(folder := adapt_run(path, rounds=1, finished=False), "round", drop)
    return folder


def page_of(folder):
    return (folder.path / "report.html").read_text()


def data_of(page):
    return json.loads(re.search('id="data">(.*?)</script>', page, re.DOTALL)[1])


def hostile(text):
    markup = "</script><img src=x onerror=document.title=1></title></svg><!--&amp;{{7*7}}"
    return f"={text}{markup}<b>'\" \u202e\u2066\x1b\x00\r\n"


RUNS = {"adapt": adapt_run, "grpo": grpo_run, "evaluate": evaluate_run}
