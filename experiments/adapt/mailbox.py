"""A chat API that is answered by files: `python -m experiments.adapt.mailbox FOLDER`.

A request is written to FOLDER/ID.request.txt, and is answered with FOLDER/ID.reply.txt once that
exists. Write a reply under another name and rename it, so that half of one is never read.
"""

import argparse
import functools
import json
import threading
import time
from pathlib import Path

from etils import epath

from experiments.adapt.server import Json, digest, serve
from harness_jax.runs.storage import write_whole


def answer(folder: Path, request: Json) -> tuple[int, bytes]:
    """The ID covers the seed, so two samples of one prompt are two requests."""
    name = digest(request)
    text = "\n\n".join(f"[{each['role']}]\n{each['content']}" for each in request["messages"])
    write_whole(epath.Path(folder, f"{name}.request.txt"), f"{text}\n".encode())
    reply = folder / f"{name}.reply.txt"
    while not (reply.exists() and (content := reply.read_text(encoding="utf-8"))):
        time.sleep(0.2)
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return 200, json.dumps({"choices": [choice]}).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=8369)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    with serve(functools.partial(answer, flags.folder), flags.port) as url:
        print(f"Pass --strong=NAME@{url}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
