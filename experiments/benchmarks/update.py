"""Times whole updates of harness learning: proposing, trials in the sandbox, and learning.

It is `train`'s own loop, journal and checkpoints. Random weights write no program, so every token
is really sampled and then the text is replaced: a response by a harness of its own that calls the
solver twice, and a solver's reply by a number. The last line is JSON.
"""

import asyncio
import functools
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from absl import app, flags, logging

import workload
from harness_jax.chat import Completion, Feature, Message, Sampling, stable_hash
from harness_jax.commands.resources import make_runner, open_run
from harness_jax.commands.starts import load_starts
from harness_jax.episode import Turn
from harness_jax.learner.update import Learner
from harness_jax.models import lora
from harness_jax.plan.placement import make_mesh
from harness_jax.report.page import LivePage
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.rewards import Reward
from harness_jax.sampler.engine import Engine
from harness_jax.sampler.local import Sampler
from harness_jax.sampler.scheduler import Admissions, GenerationRequest
from harness_jax.settings import Settings
from harness_jax.settings.load import read_settings
from harness_jax.train.loop import Policy, update
from harness_jax.train.revisions import RevisionRollouts
from harness_jax.train.trainer import Trainer
from limits import Limits
from workload import NEW_TOKENS, PROMPT_TOKENS, REPEATS

CONTEXTS = flags.DEFINE_integer("contexts", 2, "Groups of 8 in an update.", lower_bound=1)
QUESTIONS = flags.DEFINE_integer("questions", 4, "For each harness.", lower_bound=1)
CALL_PROMPT, CALL_REPLY = 48, 16
HARNESS = """```python
def solve(model, question):
    draft = model("Way {key}. " + question)
    return model(question + " Check: " + draft)
```"""


@dataclass(frozen=True)
class Replaced:
    """A model whose prompts have one length, and are equal where their text is."""

    name: str
    sampler: Sampler
    prompt_tokens: int
    write: Callable[[int], str]

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        engine = self.sampler.engines[0]
        prompt = workload.random_prompt(
            engine.params.config, stable_hash(messages), self.prompt_tokens
        )
        adapter = self.name if self.name in engine.adapters else None
        reply = await self.sampler.generate(GenerationRequest(prompt, sampling, adapter))
        turn = Turn(prompt, tuple(reply.drawn), tuple(reply.logprobs))
        text = self.write(stable_hash(reply.drawn))
        return Completion(text, "stop", len(prompt), len(reply.drawn), turn=turn)

    async def lacks(self) -> frozenset[Feature]:
        return frozenset()


def time_roles(engine: Engine) -> dict[str, float]:
    """Seconds so far. Each call's are divided between the roles by their rows in it."""
    runner, seconds = engine._runner, {"proposing": 0.0, "trials": 0.0}

    def timed(call: Callable[..., Any], work: Any, *more: Any) -> Any:
        started, result = time.perf_counter(), call(work, *more)
        jax.block_until_ready(runner._pool)
        elapsed = time.perf_counter() - started
        if isinstance(work, Admissions):
            rows = [piece.sequence for piece in work.unfilled]
        else:
            rows = [each.sequences[0] for each in work for _ in range(1 + len(each.draft))]
        for sequence in rows:
            seconds["proposing" if sequence.request.adapter else "trials"] += elapsed / len(rows)
        return result

    for name in "admit", "decode":
        setattr(runner, name, functools.partial(timed, getattr(runner, name)))
    return seconds


def noise(candidate: Candidate) -> dict[str, float]:
    assert all(trial.outcome == "ok" for trial in candidate.trials)
    return {"noise": stable_hash(candidate.source) / 2**63}


async def time_updates(engine: Engine, settings: Settings) -> dict[str, float]:
    """The mean seconds of an update, but for the first, which compiles, and the last."""
    sampler, roles, marks = Sampler(engine), time_roles(engine), []
    models = {
        "proposer": Replaced(
            "proposer", sampler, PROMPT_TOKENS.value, lambda key: HARNESS.format(key=key)
        ),
        "solver": Replaced("solver", sampler, CALL_PROMPT, str),
    }

    starts = load_starts(settings.tasks, settings)
    with tempfile.TemporaryDirectory() as workdir:
        async with open_run("train", workdir, starts, {}, settings) as run:
            runner = make_runner(run.sandbox, models["solver"], settings)
            reviser = Reviser(runner, models["solver"], models["proposer"], settings)
            learner = Learner(engine.params, engine.mesh, settings.learner)
            start, page = engine.adapters["proposer"], LivePage(run.folder)
            sync = functools.partial(engine.set_adapter, "proposer")
            trainer = Trainer(learner, start, "random", run.folder, settings, sync, page.refresh)
            policy = Policy(trainer, RevisionRollouts(trainer, reviser, starts, {}, Reward(noise)))
            for _ in range(settings.steps):
                marks.append(roles | {"in_all": time.perf_counter()})
                await update(policy)
            trainer.finish()
            updates = [each["metrics"] for each in run.folder.journal.read("update")][1:-1]
    assert not any(each["failed_edit_rate"] or each["missing_rewards"] for each in updates)
    seconds = {name: marks[-1][name] - marks[-1 - len(updates)][name] for name in marks[-1]}
    seconds["learning"] = sum(each["time/learning"] for each in updates)
    return {name: total / len(updates) for name, total in seconds.items()}


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)  # Orbax tells of every file.
    group_tokens = PROMPT_TOKENS.value + 8 * NEW_TOKENS.value
    fields = {
        "tasks": "gym:chain_sum",
        "steps": 2 + REPEATS.value,
        "contexts": CONTEXTS.value,
        **dict.fromkeys(("questions.feedback", "questions.scoring"), QUESTIONS.value),
        "proposer_sampling.temperature": 1,
        "proposer_sampling.max_tokens": NEW_TOKENS.value,
        "solver_sampling.max_tokens": CALL_REPLY,
        "sampler.cache_tokens": 4096 + CONTEXTS.value * group_tokens,
    }
    settings = read_settings(None, {name: str(value) for name, value in fields.items()})
    mesh = make_mesh()
    params = workload.random_params(mesh)
    fresh = lora.fresh_tensors(params.config, settings.lora_rank, seed=0)
    adapters = {"proposer": lora.to_mesh(fresh, params.config, mesh)}
    engine = Engine(params, mesh, settings.sampler, adapters=adapters)
    seconds = asyncio.run(time_updates(engine, settings))

    limits, groups, size = Limits.measure(params), settings.contexts, settings.group_size
    calls = groups * QUESTIONS.value * (1 + 2 * size)  # The seed calls once.
    floors = {
        "proposing": limits.sampling(PROMPT_TOKENS.value, size, NEW_TOKENS.value, groups),
        "trials": limits.sampling(CALL_PROMPT, 1, CALL_REPLY, calls),
        "learning": groups * limits.learning(PROMPT_TOKENS.value, size, NEW_TOKENS.value),
    }
    seconds["devices_idle"] = seconds["in_all"] - sum(seconds[name] for name in floors)
    floors |= {"devices_idle": 0, "in_all": sum(floors.values())}
    print(f"This machine: {limits}. {groups * size} responses and {calls} solver calls.")
    print(f"{'':14}{'seconds':>9}{'floor':>9}")
    for name, floor in floors.items():
        print(f"{name.replace('_', ' '):14}{seconds[name]:9.1f}{floor:9.1f}")
    print(json.dumps({"seconds": seconds, "floors": floors}))


if __name__ == "__main__":
    app.run(main)
