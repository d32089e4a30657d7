"""Keeps the tests' training small, also in a process of its own.

    python -m tests.train.small FOLDER GROUP [FLAG ...]

runs the commands in FOLDER/commands.json in turn, each with the flags, and appends their results to
FOLDER/PID.jsonl. Several hosts join only once, so the commands share what those have traced. The
process is killed once it has journalled the group of revisions with the index GROUP.
"""

import contextlib
import functools
import json
import os
import signal
import sys
from pathlib import Path

from harness_jax.cli import main
from harness_jax.runs.journal import Journal
from tests import tiny
from tests.widths import few_widths

# A byte is a token, so a real prompt has thousands. This shows a long message's length and end.
TEMPLATE = tiny.CHATML.replace(
    "message.content",
    "(message.content if message.content | length <= 40 "
    "else message.content | length ~ message.content[-24:])",
)

one_width = functools.partial(few_widths, prompt=128, response=96)


def shown(text):
    """What `TEMPLATE` makes of a message."""
    return text if len(text) <= 40 else f"{len(text)}{text[-24:]}"


def write_model(folder):
    """A checkpoint of one layer, whose prompts are all short."""
    tiny.write_checkpoint(folder, num_hidden_layers=1, tokenizer=False)
    tiny.write_tokenizer(folder, TEMPLATE)


def results(folder, process):
    return [*map(json.loads, (folder / f"{process.pid}.jsonl").read_text().splitlines())]


def die_after(index):
    """Has `kill -9` strike this process just after it has journalled that group of revisions."""
    append = Journal.append

    def append_and_die(journal, kind, /, **fields):
        append(journal, kind, **fields)
        if kind == "group" and fields["index"] == index:
            os.kill(os.getpid(), signal.SIGKILL)

    Journal.append = append_and_die


def run_in_turn(folder, last_group, *flags):
    die_after(int(last_group))
    join = main.joined
    with one_width(), contextlib.ExitStack() as stack:
        main.joined = functools.cache(
            lambda hosts: contextlib.nullcontext(stack.enter_context(join(hosts)))
        )
        for command in json.loads(Path(folder, "commands.json").read_text()):
            printed = Path(folder, f"{os.getpid()}.jsonl")
            with printed.open("a") as out, contextlib.redirect_stdout(out):
                assert main.execute([*command, *flags]) == 0


if __name__ == "__main__":
    run_in_turn(*sys.argv[1:])
