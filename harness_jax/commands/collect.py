"""`collect`: builds a corpus of a teacher's revisions, for SFT."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from harness_jax.chat import LanguageModel
from harness_jax.commands import CommandResult
from harness_jax.commands.models import find_model, find_models
from harness_jax.commands.resources import open_run
from harness_jax.commands.starts import load_starts, with_tasks
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.journal import Record
from harness_jax.runs.upgrade import with_own_starter
from harness_jax.settings import Settings
from harness_jax.settings.flags import require
from harness_jax.train.collect import CorpusSummary, check_parents, make_corpus, read_parents


@dataclass(frozen=True)
class CollectResult(CommandResult):
    """How many of the teacher's revisions are in the corpus, and why the others are not."""

    corpus: CorpusSummary
    tasks: int
    workdir: str

    @property
    def json(self) -> Record:
        return asdict(self.corpus)

    @property
    def text(self) -> str:
        corpus = self.corpus
        lines = [
            f"Accepted  {corpus.accepted}{_listed(corpus.kinds)}",
            f"Rejected  {corpus.rejected}{_listed(corpus.reasons)}",
            f"Tasks     {len(corpus.tasks)} of {self.tasks} have an example",
            f"Train on it with --config.examples={self.workdir}"
            if corpus.accepted
            else "Nothing passed. Try a stronger teacher, or a lower collect.min_score.",
        ]
        return "\n".join(lines)


async def collect(
    settings: Settings, workdir: str, hosts: Hosts = ONE_HOST, teacher: LanguageModel | None = None
) -> CollectResult:
    """Scores the teacher's revisions for each task, and keeps the good ones in `workdir`.

    `teacher` is a model that is ready, in place of the one that the settings name.
    """
    settings = with_own_starter(with_tasks("collect", settings), workdir)
    require("collect", teacher=settings.teacher, solver=settings.solver, workdir=workdir)
    starts = load_starts(settings.tasks, settings)
    parents = read_parents(settings.collect.parents, settings.task_names, "collect.parents")
    found = dict(find_models(settings, "solver", "judge"))
    if teacher or settings.teacher != "scripted":
        found["teacher"] = teacher or find_model(settings.teacher, "teacher", settings)

    async with open_run("collect", workdir, starts, found, settings, hosts) as run:
        await check_parents(parents, starts, run.runner, "collect.parents")
        solver = run.models["solver"]
        as_teacher = replace(settings, proposer_sampling=settings.teacher_sampling)
        reviser = Reviser(run.runner, solver, run.models.get("teacher", solver), as_teacher)
        corpus = await make_corpus(reviser, run.models.get("judge"), starts, parents, run.folder)
    return CollectResult(corpus, len(starts), str(run.folder.path))


def _listed(counts: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{n} {name}' for name, n in counts.items())})" if counts else ""
