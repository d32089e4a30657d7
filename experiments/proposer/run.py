"""Runs stages of the experiment: `python -m experiments.proposer.run --data=FOLDER STAGE...`.

Each stage resumes. All but `serve` need `serve` to be running.
"""

import argparse
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from experiments.adapt.proxy import Proxy
from experiments.adapt.server import serve
from experiments.proposer import corpus, measure, training
from experiments.proposer.bench import Bench
from experiments.proposer.solvers import Solvers
from experiments.proposer.tasks import load_tasks

STAGES: dict[str, Callable[..., None]] = {
    "requests": corpus.write_requests,  # :CORPUS, as are the next two.
    "replies": corpus.read_replies,
    "corpus": corpus.make_corpus,
    "recipes": corpus.score_recipes,
    "sft": training.sft,
    "more_sft": training.more_sft,
    "third_sft": training.third_sft,
    "grpo": training.grpo,  # :SEED
    "keep": training.keep,  # :RUN, if it was trained by other means.
    "propose": measure.propose,  # :SPLIT:ARM, and perhaps :KIND:KIND...
    "score": measure.score,  # The same.
    "rounds": measure.rounds,  # :SPLIT:ARM
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", help=f"serve, {', '.join(STAGES)}")
    parser.add_argument("--data", type=Path, required=True, help="The tasks' folder.")
    parser.add_argument("--workdir", type=Path, default=Path("runs/proposer"))
    parser.add_argument("--port", type=int, default=8300, help="That of `serve`.")
    for name, port in ("135m", 8135), ("360m", 8360), ("3b", 8362):
        parser.add_argument(f"--{name}", default=f"http://127.0.0.1:{port}/v1", metavar="URL")
    flags = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("harness_jax").setLevel(logging.INFO)

    folder = flags.workdir.resolve()
    tasks = load_tasks(flags.data.resolve(), folder / "tasks")
    if flags.stages == ["serve"]:
        urls = {name: getattr(flags, name) for name in ("135m", "360m", "3b")}
        models = {name: Proxy(f"{name}@{url}", folder / "replies") for name, url in urls.items()}
        with serve(Solvers(models, tasks).answer, flags.port):
            threading.Event().wait()
    bench = Bench(tasks, f"http://127.0.0.1:{flags.port}/v1", folder)
    for stage, *arguments in (each.split(":") for each in flags.stages):
        STAGES[stage](bench, *arguments)


if __name__ == "__main__":
    main()
