"""Every config field, with its default and its range. A config file names only what it changes.

A field's comment, or its docstring, is its line in docs/reference.md. Run `make reference` after
changing one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from harness_jax.settings.credit import CreditSettings
from harness_jax.settings.ranges import (
    Count,
    CountOrZero,
    NonNegative,
    Positive,
    Range,
    Seconds,
    Share,
    WholeSeconds,
)

ROLES = ("solver", "proposer", "teacher", "judge", "oracle")


@dataclass(frozen=True)
class SamplingSettings:
    """How the model in a role samples."""

    temperature: NonNegative = 1.0  # 0 is greedy.
    max_tokens: Count = 2048  # The most tokens in one reply.
    top_p: Annotated[float, Range(0, 1, above=True)] = 1.0  # Nucleus sampling. 1 is off.
    top_k: CountOrZero = 0  # Top-k sampling. 0 is off.
    thinking: bool = False  # The model reasons before it answers.
    max_prompt_tokens: CountOrZero = 0
    """A local model refuses a longer prompt. 0 leaves only the model's own limit."""


@dataclass(frozen=True)
class EndpointSettings:
    """How a role's endpoint is called."""

    max_concurrent: Count = 32  # Requests at once.
    timeout: Seconds = 600.0  # Seconds for one whole reply.
    headers: tuple[str, ...] = ()  # Each "Name: value". $VARIABLE is read from the environment.
    body: str = ""  # A JSON object of further fields for every request.


@dataclass(frozen=True)
class TableSettings:
    """How a file of rows is read."""

    question_columns: tuple[str, ...] = ()  # The input columns. Empty is `question`.
    answer_columns: tuple[str, ...] = ()
    """The gold answer's columns. Empty is `answer`. Several are graded as one JSON object."""
    answer_separator: str = ""  # Separates the accepted answers in one cell.
    split_column: str = ""  # The column that gives each row's split.
    sheet: str = ""  # The sheet of a workbook.
    encoding: str = ""  # The encoding of the rows, or of `inspect`'s logs. Empty detects it.


@dataclass(frozen=True)
class TaskEntry:
    """A task with settings of its own. The run's settings fill the fields that are empty."""

    task: str
    description: str = ""
    grader: str = ""
    question_columns: tuple[str, ...] = ()
    answer_columns: tuple[str, ...] = ()
    answer_separator: str = ""
    split_column: str = ""
    sheet: str = ""
    encoding: str = ""
    corpus: str = ""
    harness: str = ""
    template: str = ""
    solver: str = ""
    solver_key_variable: str = ""

    def applied_to(self, settings: "Settings") -> "Settings":
        """The settings for this task alone."""
        own = {name: value for name, value in vars(self).items() if value}
        table = {name: own.pop(name) for name in vars(settings.table) if name in own}
        if self.harness or self.template:  # Either replaces both of the run's.
            own |= {"harness": self.harness, "template": self.template}
        return replace(settings, table=replace(settings.table, **table), **own)


def named_entries(tasks: Iterable[str | TaskEntry]) -> list[tuple[str, TaskEntry]]:
    """Each entry with its name: its task, or TASK#2 for a second one with other settings."""
    entries = [TaskEntry(each) if isinstance(each, str) else each for each in tasks]
    names: dict[TaskEntry, str] = {}
    for entry in dict.fromkeys(entries):
        earlier = sum(other.task == entry.task for other in names)
        names[entry] = f"{entry.task}#{earlier + 1}" if earlier else entry.task
    return [(names[entry], entry) for entry in entries]


@dataclass(frozen=True)
class BudgetSettings:
    """The most that `adapt` may spend in all, however often it is resumed. 0 is no limit."""

    calls: CountOrZero = 0  # Calls of the solver.
    tokens: Annotated[int, Range(0, 2**63 - 1)] = 0  # Tokens of every model.
    seconds: NonNegative = 0.0  # Running time.


@dataclass(frozen=True)
class CostSettings:
    """What `adapt` takes off a trial's score when it compares harnesses."""

    per_call: NonNegative = 0.0  # For each call of the solver.
    per_token: NonNegative = 0.0  # For each of its tokens.


@dataclass(frozen=True)
class QuestionSettings:
    """The questions drawn from each split. `adapt` chooses `scoring` and `heldout` unless set."""

    feedback: Count = 8  # Their trials make the proposer's report.
    scoring: Count = 25  # These reward and select revisions.
    heldout: Count = 75  # These are only reported.


@dataclass(frozen=True)
class ReportSettings:
    """The report of trials that the proposer sees."""

    failures: CountOrZero = 8  # The most failed trials shown. Halved until the prompt fits.
    question_chars: Count = 1000  # The most shown of a question or a gold answer.
    excerpt_chars: Count = 400  # The most shown of each call, answer and error.
    passes: Count = 1  # Runs of each feedback question.
    successes: bool = False  # Solved questions are shown too, if there are fewer failures.


@dataclass(frozen=True)
class RevisionSettings:
    """What the proposer is asked. `adapt`'s full prompt defaults to `branches` and 3 `attempts`."""

    prompt: Literal["auto", "full", "brief"] = "auto"
    """`auto` is `full` in `adapt`, unless the proposer is an adapter, and otherwise `brief`."""
    form: Literal["any", "edits", "program", "instruction"] = "any"
    """The form of revision that the prompt asks for."""
    examples: bool = False  # The brief prompt also names `model.examples` and `model.choose`.
    manifest: bool = False  # The proposer must list what its revision should fix, and may break.
    history: CountOrZero = 0  # Earlier revisions that the prompt shows.
    directive: Literal["none", "plain", "specific", "guarded"] = "none"
    """Whether, and how, the prompt asks for helper functions that the solver can call."""
    max_lines: CountOrZero = 0  # A longer program does not load. 0 is no limit.
    branches: bool = False  # Gives each response a different aim. Not in training.
    attempts: Count = 1  # Tries for a response that loads. Must be 1 in training.


@dataclass(frozen=True)
class TrialLimits:
    """The limits on one trial, which is one harness on one question."""

    seconds: Seconds = 30.0  # The time for one trial, not counting waits for the model.
    python_seconds: Seconds = 5.0  # For each `model.python`.
    memory_mb: Count = 512  # Additional address space, for each process.
    disk_mb: Count = 64  # All that one process writes.
    output_kb: Count = 256  # The size of one request or result.
    model_calls: CountOrZero = 32  # Calls of `model` and `model.choose`.
    model_tokens: Count = 65_536  # Prompts and completions together.
    python_calls: CountOrZero = 32  # Calls of `model.python`.
    tool_calls: CountOrZero = 32  # Calls of `model.tools`.
    example_calls: CountOrZero = 64  # Calls of `model.examples`.
    retrievals: CountOrZero = 12  # Calls of `retrieve`.
    passages: Count = 20  # The most that one retrieval returns.


@dataclass(frozen=True)
class SandboxSettings:
    """The processes in which generated code runs."""

    max_live: Count = 128  # Trials at once.
    unconfined: bool = False  # Run even where the sandbox is incomplete.


@dataclass(frozen=True)
class DeviceSettings:
    """The mesh of one host, and the precision of frozen weights."""

    data: CountOrZero = 0
    """Replicas of the model. Each has a sampler, and they split the learner's tokens. 0 fills the
    host's accelerators."""
    model: CountOrZero = 0
    """The devices that split one replica's weights and KV cache. 0 chooses by their memory."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is float32 on a CPU, and otherwise bfloat16."""


@dataclass(frozen=True)
class HostSettings:
    """Several hosts that run the same command, each with its own mesh."""

    coordinator: str = ""  # HOST:PORT, on host 0.
    count: Count = 1  # The number of hosts.
    rank: CountOrZero = 0  # This host's number, from 0.
    detect: Literal["off", "tpu", "gke", "slurm"] = "off"
    """Gets the coordinator, count and rank from this platform."""
    join_seconds: WholeSeconds = 600  # The wait for every host to start.
    heartbeat_seconds: WholeSeconds = 60  # A host that is silent for this long is dead.
    wait_seconds: WholeSeconds = 86_400  # The wait for a live host's share of the work.
    interrupted_status: Annotated[int, Range(1, 255)] = 1
    """The exit status after a signal or a host's death, by which a launcher knows to restart."""


@dataclass(frozen=True)
class SamplerSettings:
    """The batch and the KV cache of a local model."""

    max_batch: Count = 32  # Sequences that decode together.
    cache_tokens: CountOrZero = 0
    """The tokens in a replica's KV cache. All sequences share it, and none can be longer. 0 is
    16,384 on a CPU, and otherwise goes by the free memory."""
    page_size: CountOrZero = 0
    """Tokens in a page, which is the unit of sharing. 0 is 16 on a CPU, and 64 elsewhere."""
    prefill_pages: CountOrZero = 0
    """Pages that one prefill call fills. 0 is 256 tokens on a CPU, and 2,048 elsewhere."""
    speculate: bool = True  # Decodes copied text in fewer steps, to the same tokens.


@dataclass(frozen=True)
class LearnerSettings:
    """The loss and the optimiser, AdamW."""

    learning_rate: Positive = 1e-5  # The default is ten times the paper's, for a LoRA.
    schedule: Literal["constant", "cosine"] = "constant"  # The learning rate after the warm-up.
    warmup: Share = 0.0  # The share of updates over which the rate rises.
    beta1: Annotated[float, Range(0, 0.999_999)] = 0.9  # Adam's decay of the mean gradient.
    beta2: Annotated[float, Range(0, 0.999_999)] = 0.999
    """Adam's decay of the mean squared gradient."""
    weight_decay: NonNegative = 0.0  # AdamW's weight decay, which acts on the adapter.
    max_grad_norm: Positive = 1.0  # The gradient is clipped to this norm.
    passes: Count = 1  # Optimiser steps on each batch. With one, no ratio is ever clipped.
    clip: Positive = 0.2  # Eq. 2's epsilon, which clips the probability ratio.
    kl_weight: NonNegative = 0.0  # The weight of the KL divergence from the starting adapter.
    average: Literal["group", "token"] = "group"
    """`group` averages each group's tokens and then the groups, as Eq. 2 does. `token` averages all
    of the update's tokens at once."""
    importance_cap: NonNegative = 0.0
    """Multiplies a token's advantage by its probability in the learner over that in the sampler, up
    to this cap. 0 is off."""
    micro_batch_tokens: Count = 512  # Response tokens at a time on each `data` shard.
    logit_chunk: Count = 256  # Tokens whose logits exist at once.
    activation_gib: NonNegative = 2.0
    """The memory for activations. If they need more, the backward pass recomputes them."""


@dataclass(frozen=True)
class PoolSettings:
    """The states that RL visits. A state is a task with a parent harness."""

    size: CountOrZero = 0  # States, which the contexts visit in turn. 0 is one for each task.
    revised_share: Share = 0.0  # The share of a task's states whose parent is a revision.
    revised_tasks: tuple[str, ...] = ()  # Only these of `tasks` get such states. Empty is all.
    rounds: Count = 1  # The rounds of revision that make those parents.
    parents: str = ""  # A teacher corpus to take those parents from instead.
    advance: Literal["never", "offline", "online"] = "never"
    """When a parent's best child replaces it."""
    refresh_step: Count = 9  # Offline: the update after which parents advance.
    refresh_size: CountOrZero = 0  # Offline: states are then added until there are this many.
    min_gain: NonNegative = 0.01  # Offline: a parent gives way to a child that gains this.
    min_headroom: NonNegative = 0.10
    """Offline: a state is kept only if it scores this far below its task's best."""


@dataclass(frozen=True)
class SftSettings:
    """Supervised fine-tuning, which is `method=sft`."""

    epochs: NonNegative = 0.0  # Training ends after this many epochs, or at `steps`. 0 is no limit.
    folds: CountOrZero = 0
    """Folds of task families, for choosing the epochs by cross-validation. 0 is none."""
    max_tokens: CountOrZero = 0  # A longer example is skipped. 0 is no limit.
    share_prompts: bool = True  # Replies to one prompt form one group, and not one each.


@dataclass(frozen=True)
class ValidationSettings:
    """Tasks that `train` scores and never trains on. They choose the checkpoint `RUN#best`."""

    tasks: tuple[str | TaskEntry, ...] = ()  # Written as `tasks` are.
    every: CountOrZero = 4  # Updates between validations. The first and the last are always made.
    problems: Count = 4  # For each task. A problem is one revision, or one episode.


@dataclass(frozen=True)
class CollectSettings:
    """The corpus that `collect` builds from a teacher's revisions."""

    contexts: Count = 8  # Prompts for each task.
    revisions: Count = 8  # The teacher's revisions for each context.
    keep: Count = 6  # The most of those that are kept.
    min_gain: NonNegative = 0.08  # A kept revision gains at least this over its parent.
    min_score: Share = 0.40  # A kept revision scores at least this.
    parents: str = ""  # A .jsonl of further harnesses to revise, each in one context.
    hint: str = ""  # Text for the teacher alone. The stored prompt lacks it.
    hint_share: Share = 1.0  # The share of each task's contexts that have the hint.


@dataclass(frozen=True)
class EvaluateSettings:
    """The protocols of `evaluate`."""

    protocol: Literal["both", "independent", "sequential"] = "both"  # Which of them are run.
    reports: Count = 1  # Independent: reports on the starting harness.
    proposals: Count = 8  # Independent: proposals for each report.
    runs: Count = 1  # Sequential: runs of `rounds` rounds of `candidates`.
    rules: Literal["gym", "qa"] = "gym"
    """Which of the paper's benchmarks gives the rules for questions, selection and failed edits."""
    tool_loop: bool = False  # Also scores the paper's fixed tool-loop harness, as a baseline.


@dataclass(frozen=True)
class AgentSettings:
    """Episodes of several turns, in any environment."""

    turns: Count = 16  # The most replies in one episode.
    verify_turns: bool = False  # Training journals a verdict on every step, for `inspect`.
    heldout: CountOrZero = 0  # Held-out problems on which `train` evaluates. 0 is none.
    evaluate_every: CountOrZero = 0  # Updates between evaluations. 0 is first and last only.


@dataclass(frozen=True)
class SearchSettings:
    """The search environment."""

    passages: Count = 3  # Passages that one search shows.
    passage_chars: Count = 1000  # A longer passage keeps its two ends.


@dataclass(frozen=True)
class WorkbenchSettings:
    """The workbench environment, where the proposer tests a revision before it submits."""

    turns: Count = 3  # The most replies in a round. The last one submits.
    rounds: Count = 1
    """Rounds in one episode of `train`. The last one's score rewards them all (Eq. 5)."""
    introduce: bool = False  # The first prompt names the commands, as every later one does.


@dataclass(frozen=True)
class AuditSettings:
    """The size of an audit, and its thresholds."""

    questions: Count = 30
    """The sample of a generated task that is audited. Also the sample of any task's questions on
    which the grader's systematic faults are probed."""
    repeats: Annotated[int, Range(2, 100)] = 5
    """Gradings of one solution, to find a flaky verifier."""
    constant_share: Annotated[float, Range(0, 1, above=True)] = 0.9
    """A task is trivial if one constant answer passes this share of its questions."""
    max_items: Count = 100_000  # A larger audit is refused.
    max_calls: Count = 10_000  # An audit that may take more model calls is refused.


@dataclass(frozen=True)
class RoftSettings:
    """Retrospection training, which is `method=roft`. The defaults are the authors'."""

    retrospections: Count = 4  # Drawn for each attempt.
    temperature: NonNegative = 0.9  # The temperature for sampling them. The loss always uses 1.
    max_tokens: Count = 8192  # A retrospection that reaches this is dropped.
    max_length: Count = 131_072  # A retrospection is dropped if it and its prompt have more tokens.
    verdict: bool = True  # The prompt shows the verdict and the verifier's output.
    gradient_scale: Positive = 4.0  # Multiplies the gradient before it is clipped.
    task_chars: Count = 4000  # The most shown of the problem's instruction.
    field_chars: Count = 600  # The most shown of each thought, action and observation.
    trajectory_chars: Count = 24_000  # The most shown of all steps together.
    artefact_chars: Count = 2000  # The most shown of the final patch, program or answer.
    output_chars: Count = 3000  # The most shown of what the verifier printed.
    guard_batches: CountOrZero = 2  # Collapsed batches in a row that stop the run. 0 is no guard.
    guard_median: CountOrZero = 100  # A batch has collapsed if its median target has fewer tokens.
    guard_short_share: Share = 0.1
    """It has also collapsed if a larger share of its targets are short."""
    short_tokens: CountOrZero = 10  # A short target has at most this many tokens.


@dataclass(frozen=True)
class TerminalSettings:
    """The terminal environment."""

    command_seconds: Seconds = 10.0
    """The time for one reply's commands, not counting waits for a core."""
    verifier_seconds: Seconds = 60.0
    """The time for the verifier, the solution or a RUN step. A verifier may ask for less."""
    memory_mb: Count = 1024  # For all processes of one shell together.
    disk_mb: Count = 64  # For its files, which are held in memory.
    processes: Count = 64  # The most processes and threads in one shell.
    observation_chars: Count = 2000  # The most shown of a command's output. The middle is cut.
    heldout_share: Share = 0.2  # The share of tasks that are never trained on.
    max_live: Count = 128  # Episodes with a shell at once.


@dataclass(frozen=True)
class Settings:
    """All that decides what a command does."""

    seed: Annotated[int, Range(0, 2**63 - 1)] = 0  # Decides every random draw.
    split_seed: CountOrZero = 0
    """Deals the splits of `collect`, `train` and `evaluate`, so that `seed` does not move them."""
    proposer: str = ""  # The model that revises harnesses, or the policy in an environment.
    solver: str = ""  # The frozen model that a harness calls.
    proposer_key_variable: str = "auto"
    """The environment variable that holds the proposer's API key. `auto` is OPENAI_API_KEY, which
    is sent only to OpenAI's host and to that of OPENAI_BASE_URL."""
    solver_key_variable: str = "auto"  # The same for the solver.
    corpus: str = ""  # Documents for `retrieve`, in place of a task's own.
    index_folder: str = "~/.cache/harness-jax/indexes"
    """Where a corpus's index is kept, and the progress of an unfinished audit."""
    harness: str = ""  # The file of the harness to run or start from. Empty is the seed harness.
    template: str = ""  # A file with a prompt, which becomes the seed harness.
    tools: str = ""  # A .py file of the user's functions, which a harness may call.
    use_examples: bool = True  # A harness has the task's labelled rows, as `model.examples`.
    examples_file: str = ""  # Those rows, for `run`. Empty is examples.jsonl beside the harness.
    description: str = ""  # Tells the proposer what the job is, in place of the task's own words.
    grader: str = ""
    """Scores the answers to rows. Empty is `stated`, but `json` if the gold answers are objects or
    several columns, and `numeric` if they are worked solutions."""
    table: TableSettings = TableSettings()
    at_once: Count = 8  # Contexts at a time, in `collect`, `evaluate` and the making of a pool.
    share_replies: bool = True
    """Harnesses that send the solver the same request on the same question get the same reply."""
    reply_cache: str = ""
    """A folder of replies, which runs may share. `adapt` otherwise has its own."""
    proposer_seed: CountOrZero = 0  # Added to `seed` for the proposer's draws alone.

    # For `run`, `adapt` and `evaluate`
    task: str = ""  # The task. `evaluate` and `collect` take `tasks` if there are any.
    rounds: Count = 5  # Rounds of revision.
    candidates: Count = 4  # Revisions in each round.
    proposers: tuple[str, ...] = ()  # For `evaluate`, each LABEL=MODEL. Empty is `proposer`.
    evaluate: EvaluateSettings = EvaluateSettings()

    # For `adapt`
    budget: BudgetSettings = BudgetSettings()
    cost: CostSettings = CostSettings()
    portfolio: bool = True
    """`adapt` first tries standard harnesses that are built from the rows. The scripted teacher of
    `collect` writes them too."""
    halving: bool = True  # Searches by successive halving, in place of the paper's search.
    drop_early: bool = True
    """The paper's search stops scoring a candidate that can no longer win. False scores all in
    full, and turns off `halving` unless that is set."""

    # For `collect`
    teacher: str = ""  # The model whose revisions SFT learns, or `scripted`.
    judge: str = ""  # The model that reviews revisions, grades answers or judges episodes.
    teacher_key_variable: str = "auto"  # As `proposer_key_variable`, for the teacher.
    judge_key_variable: str = "auto"  # The same for the judge.
    collect: CollectSettings = CollectSettings()

    # For `audit`
    oracle: str = ""  # A strong model, which tries each item to show that it can be passed.
    oracle_key_variable: str = "auto"  # As `proposer_key_variable`, for the oracle.
    audit: AuditSettings = AuditSettings()

    # For episodes of several turns
    environment: str = ""
    """search, terminal, workbench or FILE.py:NAME. If empty, an episode is a single revision."""
    agent: AgentSettings = AgentSettings()
    search: SearchSettings = SearchSettings()
    workbench: WorkbenchSettings = WorkbenchSettings()
    terminal: TerminalSettings = TerminalSettings()
    credit: CreditSettings = CreditSettings()
    roft: RoftSettings = RoftSettings()

    # For `train`
    method: Literal["grpo", "sft", "roft"] = "grpo"
    """How to train. `credit.method` gives variants of GRPO."""
    steps: Count = 16  # Updates of the weights.
    contexts: Count = 4  # Groups in each update, each with its own prompt.
    lora_rank: Count = 32  # The rank of a new adapter. A proposer that has one keeps its own.
    keep_every: CountOrZero = 0  # Keeps every Nth checkpoint, besides the first and last two.
    keep_steps: tuple[Count, ...] = ()  # Keeps the checkpoints of these updates too.
    profile: CountOrZero = 0  # The update that `jax.profiler` traces. 0 is none.
    tasks: tuple[str | TaskEntry, ...] = ()
    """The tasks to train on, in turn, which `collect` and `evaluate` read too. Each is a TASK, or
    [a dict with settings of its own](training.md#several-tasks)."""
    group_size: Count = 8  # Responses to each prompt. GRPO needs two or more.
    resample: CountOrZero = 0  # Times that a group of equal rewards may be replaced.
    joint: bool = False  # The solver is trained too, in turn with the proposer.
    reward: str = "gym"  # The name of one of the paper's rewards, or FILE.py:NAME.
    advantages: str = ""  # FILE.py:NAME, in place of `group_advantages`.
    objective: str = ""  # FILE.py:NAME, in place of `clipped_objective`.
    validation: ValidationSettings = ValidationSettings()
    wandb: str = ""  # A Weights & Biases project, which then gets the metrics too.
    fixed_scoring: bool = False  # A task's groups share their scoring questions and solver seed.
    shuffle_rewards: bool = False  # Shuffles each group's rewards, as a control experiment.
    pool: PoolSettings = PoolSettings()
    examples: str = ""  # SFT's .jsonl of conversations, or the workdir of `collect`.
    sft: SftSettings = SftSettings()

    proposer_sampling: SamplingSettings = SamplingSettings(temperature=0.6, max_tokens=4096)
    solver_sampling: SamplingSettings = SamplingSettings(temperature=0.7, max_tokens=512)
    teacher_sampling: SamplingSettings = SamplingSettings(temperature=0.6, max_tokens=4096)
    judge_sampling: SamplingSettings = SamplingSettings(temperature=0.0, max_tokens=1024)
    oracle_sampling: SamplingSettings = SamplingSettings(temperature=0.6, max_tokens=4096)
    proposer_endpoint: EndpointSettings = EndpointSettings()
    solver_endpoint: EndpointSettings = EndpointSettings()
    teacher_endpoint: EndpointSettings = EndpointSettings()
    judge_endpoint: EndpointSettings = EndpointSettings()
    oracle_endpoint: EndpointSettings = EndpointSettings()
    questions: QuestionSettings = QuestionSettings()
    report: ReportSettings = ReportSettings()
    revision: RevisionSettings = RevisionSettings()
    trial: TrialLimits = TrialLimits()
    sandbox: SandboxSettings = SandboxSettings()
    devices: DeviceSettings = DeviceSettings()
    hosts: HostSettings = HostSettings()
    sampler: SamplerSettings = SamplerSettings()
    learner: LearnerSettings = LearnerSettings()

    @property
    def task_names(self) -> tuple[str, ...]:
        """The name of each entry of `tasks`, as journals and corpora have it."""
        return tuple(name for name, _ in named_entries(self.tasks))
