"""Reads episodes from a file or a folder of transcripts, or from the journal of `train`."""

import gzip
import itertools
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness_jax.agents.environment import Problem, default_state
from harness_jax.chat import stable_hash, valid_text
from harness_jax.episode import Episode, Step, Verdict
from harness_jax.errors import InputError
from harness_jax.formats.records import NotJsonError, Record, files_of, json_values, read_records
from harness_jax.formats.text import decode, plain_newlines, read_bytes
from harness_jax.logs import NOT_A_LOG, Log, Logs, ToolCall
from harness_jax.logs.agents import ATIF, CHAT, transcripts_in
from harness_jax.logs.calls import kind_of_action, tool_call, verdicts_from_tests
from harness_jax.logs.transcripts import (
    MALFORMED,
    AgentReply,
    AgentTranscript,
    first_field,
    first_value,
    logged_verdict,
    parse_if_json,
    read_bool,
    read_number,
)
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.progress import progress
from harness_jax.tasks.load import is_terminal

MAX_BYTES = 250_000_000  # Of one file.
MAX_FOLDER_BYTES = 4_000_000_000

_PACKED = (".gz", ".tgz", ".bz2", ".tar", ".zip", ".parquet")
_LOG_FILE = re.compile(r"[^.].*\.(jsonl?|ndjson|traj|parquet|bz2|t?gz|tar)", re.IGNORECASE)
_NAMED_FOR_TASK = re.compile(r"(.+)\.traj(\.json)?(\.gz)?")
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(-[\w-]+)?\.json")  # OpenHands saves each event alone.
_CONTINUATION = re.compile(r"trajectory(?:\.cont-(\d+))?\.json")
_RETOLD = re.compile(r"llm_completions|conversations|output[._].+")  # Beside an output.jsonl.
_SIGN_OF_A_CALL = re.compile(
    r"""```|^Action\b|tool.?(call|use)|</\w+>|\A\s*([\[{]|\Z)|^\[?\{["']""", re.I | re.M
)
_UNIQUE_ID = 20  # An id of so many characters is a provider's, and names one call for good.
_FENCED = re.compile(r"\A```\w*\n((?:(?!```).)*)\n```\Z", re.DOTALL)  # One block, and no more.
_ENDINGS = {"turns": "out of turns", "context": "out of context"}
_NO_CALLS = "no tool calls in a known form, though there may be some"
_ONLY_A_BEGINNING = "Transcripts that only begin a longer one, which are left out: {}."


def read_transcripts(path: Path, besides: Path | None = None, encoding: str = "") -> Logs:
    """The logs in a file, or in a folder's files apart from those in the folder `besides`."""
    reader = _Reader(path, encoding)
    sources = _sources(_files(path, besides))
    with progress("Files", total=len(sources)) as bar:
        for source, files in sources.items():
            try:
                reader.read(source, files)
            except InputError as error:
                if not path.is_dir():
                    raise
                name = reader.name(source)
                why = str(error).removeprefix(str(source)).replace(f"{name}#", "transcript ", 1)
                reader.left_out[name] = why.lstrip(",: ")
            bar.advance()
    logs = reader.logs()
    if not any(log.calls for log in logs):
        found = logs or _NO_CALLS in reader.left_out.values()
        lacking = "tool calls" if found else "transcripts, and is not a run folder"
        causes = [f" {name}: {why.rstrip('.')}." for name, why in reader.left_out.items()]
        raise InputError(
            f"{path} holds no {lacking}.{''.join(causes[:3])} `inspect` reads the logs of Claude "
            "Code, Codex, Gemini CLI, Harbor, OpenHands, SWE-agent and mini-swe-agent, and chats "
            'such as {"messages": [...]} with `tool_calls` in the assistant\'s messages.'
        )
    logs = [*map(_with_final_verdict, _with_outcomes(logs, reader.remarks))]
    return Logs(logs, +reader.remarks, left_out=reader.left_out)


def _files(path: Path, besides: Path | None) -> list[Path]:
    if not path.is_dir():
        return files_of(path)
    files = sorted(filter(_may_be_a_log, path.rglob("*")))
    if besides and besides.resolve() != path.resolve():
        files = [file for file in files if besides.resolve() not in file.resolve().parents]
    if (size := sum(file.stat().st_size for file in files)) > MAX_FOLDER_BYTES:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, and the most is {MAX_FOLDER_BYTES / 1e6:,.0f}. "
            "Inspect a part of it."
        )
    return files


def _may_be_a_log(file: Path) -> bool:
    """Whether its name is a log's, or it is a captured stream of JSON."""
    try:
        if file.suffix in (".txt", ".log", ".out") and file.is_file():
            with file.open("rb") as stream:
                return b'\n{"' in b"\n" + stream.read(1000)
        return bool(_LOG_FILE.fullmatch(file.name)) and file.is_file()
    except OSError:
        return False


def _sources(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """The files that are read as one: a Harbor trial's trajectory, a folder of events, or a file.

    A trial's agent, and OpenHands's evaluation, leave other logs that tell the same episodes.
    """
    outputs = {file.parent for file in files if file.name == "output.jsonl"}
    outputs &= {file.parent for file in files if file.name == "metadata.json"}
    agents = {file.parent for file in files if _CONTINUATION.fullmatch(file.name)}
    agents = {folder for folder in agents if folder.resolve().name == "agent"}
    results = (file for file in files if file.name == "result.json")
    trials = {file.parent for file in results if file.with_name("verifier").is_dir()}
    jobs = {trial.parent for trial in trials}

    def is_harbors_own(file: Path) -> bool:
        if trial := next((each for each in file.parents if each in trials), None):
            return "agent" not in file.relative_to(trial).parts and file.name != "result.json"
        return file.parent in jobs and file.stem in ("config", "lock", "result")

    numbered = defaultdict(list)
    for file in files:
        retold = (each for each in (file, *file.parents) if _RETOLD.fullmatch(each.name))
        if any(each.parent in outputs and each.name != "output.jsonl" for each in retold):
            continue
        if file.parent in agents and (part := _CONTINUATION.fullmatch(file.name)):
            numbered[file.with_name("trajectory.json")].append((int(part[1] or 0), file))
        elif (part := _EVENT_FILE.fullmatch(file.name)) and file.parent.resolve().name == "events":
            numbered[file.parent].append((int(part[1]), file))
        elif agents.isdisjoint(file.parents) and not is_harbors_own(file):
            numbered[file] = [(0, file)]
    return {source: [file for _, file in sorted(own)] for source, own in numbered.items()}


@dataclass
class _Reader:
    """What has been found so far under one path."""

    path: Path
    encoding: str
    found: list[tuple[Path, AgentTranscript, Log]] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)
    left_out: dict[str, str] = field(default_factory=dict)
    resolved: dict[tuple[Path, str], bool] = field(default_factory=dict)  # By folder and task.
    graded: set[Path] = field(default_factory=set)  # Folders where all other tasks failed.
    trials: set[Path] = field(default_factory=set)  # Harbor's, with a transcript.

    def name(self, source: Path) -> str:
        inside = self.path in source.parents
        return valid_text(str(source.relative_to(self.path)) if inside else source.name)

    def read(self, source: Path, files: Sequence[Path]) -> None:
        broken: dict[str, str] = {}
        values = [value for file in files for value in self._values(file, broken)]
        found: list[tuple[Path, AgentTranscript, Log]] = []
        try:
            for transcript in transcripts_in(values):
                place = f"{self.name(source)}#{len(found) + 1}"
                self._add_outside_fields(transcript, source)
                found.append((source, transcript, _log(place, transcript)))
                transcript.fields = {}  # A record can be far larger than its transcript.
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            cause = error if type(error) is ValueError else f"its layout is unknown ({error!r:.80})"
            place = f"{self.name(source)}#{len(found) + 1}"
            raise InputError(f"{place}: {cause}. Fix or remove that transcript.") from None
        if any(transcript.replies or transcript.instruction for _, transcript, _ in found):
            self.found += found
            self.left_out |= broken
        elif not (values and self._note_outcomes(source, values[0])):
            self.left_out[self.name(source)] = NOT_A_LOG

    def _values(self, file: Path, broken: dict[str, str]) -> list[Any]:
        """A file's JSON values. A crash or a stray message spoils only its own line."""
        name = file.name.lower()
        if name.removesuffix(".gz").endswith(_PACKED):
            return list(read_records(file, dict))
        raw = _unzipped(file) if name.endswith(".gz") else read_bytes(file, MAX_BYTES)
        whole = raw.rstrip(bytes(range(128, 256)))  # A crash can cut a character in two.
        text = plain_newlines(decode(file, whole, self.encoding))
        try:
            values = [value for _, value in json_values(f"[{text}]")]
            return values[0] if len(values) == 1 and isinstance(values[0], list) else values
        except NotJsonError as error:
            failure = InputError(f"{file}, line {error.line}: {error}. Fix or remove it.")
        values = []
        for number, line in enumerate(text.split("\n"), 1):
            value = parse_if_json(line.rstrip(",")) if line.startswith(("{", "[")) else None
            if isinstance(value, dict | list):
                values.append(value)
            elif line.strip(" []"):
                broken[f"{self.name(file)}, line {number}"] = "cut short, or not JSON"
        if not values:
            raise failure
        return values

    def _add_outside_fields(self, transcript: AgentTranscript, source: Path) -> None:
        """Adds the task that a file's name gives, and the result of the Harbor trial around it."""
        if named := _NAMED_FOR_TASK.fullmatch(source.name):
            transcript.fields = {"instance_id": named[1], **transcript.fields}
        agent = next((each for each in source.resolve().parents if each.name == "agent"), None)
        if not agent or transcript.subagent:
            return
        step = agent.parent.name if agent.parent.parent.name == "steps" else ""
        trial = agent.parent.parent.parent if step else agent.parent
        results = self._values(file, {}) if (file := trial / "result.json").is_file() else []
        for result in (each for each in results if "trial_name" in each):
            self.trials.add(trial)
            steps = (each for each in result.get("step_results") or () if each["step_name"] == step)
            own = next(steps, result)
            rewards = (own.get("verifier_result") or {}).get("rewards") or {}
            reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
            reward = reward if result.get("reward_valid", True) else None
            task = f"{result['task_name']}/{step}".rstrip("/")
            transcript.fields = {"task_id": task, "reward": reward}
            transcript.stopped = (own.get("exception_info") or {}).get("exception_type", "")

    def _note_outcomes(self, file: Path, value: Any) -> bool:
        """Whether it is a report of SWE-bench or of Harbor, which holds no transcript."""
        match value:
            case {"resolved_ids": list(passed), "unresolved_ids": list(failed)}:
                failed = [*failed, *value.get("empty_patch_ids", ())]
                outcomes = {str(task): False for task in failed} | {str(t): True for t in passed}
            case {"resolved": list(passed), "no_generation": list()}:
                outcomes = {str(task): True for task in passed}
                self.graded.add(_submission(file))
            case dict() if value and all(map(_is_outcome, value.values())):
                outcomes = {task: each["resolved"] for task, each in value.items()}
            case {"trial_name": _, "task_name": _}:
                if file.parent.resolve() not in self.trials:
                    self.left_out[self.name(file.parent)] = "a trial without a transcript"
                return True
            case _:
                return False
        self.resolved |= {(_submission(file, task), task): outcomes[task] for task in outcomes}
        return True

    def logs(self) -> list[Log]:
        """The episodes, without those whose calls may have been missed."""
        callers = {log.problem.system for _, _, log in self.found if log.calls} - {""}
        continued = _continued([(log.group, transcript) for _, transcript, log in self.found])
        logs = []
        for (source, transcript, log), begins in zip(self.found, continued, strict=True):
            if not (transcript.replies or transcript.instruction):
                self.left_out[log.name] = NOT_A_LOG
            elif begins and log.passed is None and log.episode.reward is None:
                self.remarks[_ONLY_A_BEGINNING] += 1
            elif _calls_are_known(transcript, log.problem.system in callers):
                outcomes = (self.resolved.get((each, log.group)) for each in source.parents)
                rest = None if self.graded.isdisjoint(source.parents) else False
                passed = next((each for each in (log.passed, *outcomes) if each is not None), rest)
                logs.append(replace(log, passed=passed))
                self.remarks += transcript.remarks
            else:
                self.left_out[log.name] = _NO_CALLS
        return logs


def _is_outcome(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("resolved"), bool)


def _submission(report: Path, task: str = "") -> Path:
    """The folder that a report of SWE-bench is about. It may lie in `results` or `logs/TASK`."""
    folder = report.parent.parent if report.parent.name == task else report.parent
    return folder.parent if folder.name in ("results", "logs") else folder


def _unzipped(file: Path) -> bytes:
    try:
        with gzip.open(file) as stream:
            raw = stream.read(MAX_BYTES + 1)
        if len(raw) <= MAX_BYTES:
            return raw
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {file} as gzipped text: {error}. Save it again.") from None
    raise InputError(f"{file} unpacks to over {MAX_BYTES / 1e6:.0f} MB. Inspect a part of it.")


def _calls_are_known(transcript: AgentTranscript, same_agent_calls: bool) -> bool:
    """False if it has none, and the agent might have written them in a form that we do not know."""
    if requests := transcript.requests:
        return any(each.tool != MALFORMED for each in requests)
    answered = any(reply.responses for reply in transcript.replies)
    if transcript.format != CHAT and not (transcript.format == ATIF and answered):
        return True
    if any(_SIGN_OF_A_CALL.search(reply.text) for reply in transcript.replies):
        return False
    return same_agent_calls or not answered


def _continued(transcripts: Sequence[tuple[str, AgentTranscript]]) -> list[bool]:
    """Which of them a longer one continues, as a later request or a resumed session does."""
    beginnings, ends = set[int | None](), []
    for task, transcript in transcripts:
        key, end = stable_hash(task, transcript.system, transcript.instruction), None
        unique = any(len(each.id) >= _UNIQUE_ID for each in transcript.requests)
        for reply in transcript.replies:
            beginnings.add(end)
            calls = [(each.id, each.tool, repr(each.arguments)) for each in reply.requests]
            end = stable_hash(key, reply.text, calls)
            key = end if unique else stable_hash(end, reply.responses)
        waits = transcript.replies and (unique or not transcript.replies[-1].responses)
        ends.append(end if waits else 0)
    return [end in beginnings for end in ends]


def _log(place: str, transcript: AgentTranscript) -> Log:
    record, remarks = transcript.fields, transcript.remarks
    calls = [tool_call(each) for each in transcript.requests]
    start = logged_verdict(first_value(record, "start_verdict") or {})
    scored = start or any(call.verdict for call in calls)
    if not scored and any(tests := verdicts_from_tests(calls)):
        remarks["Transcripts whose scores and checks are read from their test runs: {}."] += 1
        calls = [replace(call, verdict=each) for call, each in zip(calls, tests, strict=True)]
    instruction, system = "\n\n".join(transcript.instruction), "\n\n".join(transcript.system)
    task, gold = first_value(record, "task_id", "instance_id"), first_value(record, "gold")
    gold = "" if gold is None else valid_text(str(gold))
    if task is None:
        remarks["Transcripts without a `task_id`, which are grouped by their prompt: {}."] += 1
        prompt = (system, instruction) if instruction or transcript.format == CHAT else place
        task = f"prompt-{stable_hash(*prompt):016x}"[:19]
    problem = Problem(valid_text(str(task)), instruction, system, gold)
    for name in ("report", "reward_info"):  # Where OpenHands and tau2-bench keep the outcome.
        record = {**record[name], **record} if isinstance(record.get(name), dict) else record
    if isinstance(record.get("target"), bool) and "exit_status" in record:  # Nebius's data set.
        record = {"resolved": record["target"], **record}
    reward = read_number(*first_field(record, "reward", "score"))
    return Log(
        f"{place} (subagent)" if transcript.subagent else place,
        problem,
        problem.name,
        Episode((), reward, _steps(transcript.replies, calls, start)),
        calls,
        passed=read_bool(*first_field(record, "passed", "success", "resolved")),
        start=start,
        judged=read_bool(*first_field(record, "judge_passed")),
        stopped=transcript.stopped,
        format=transcript.format,
        said=[reply.text for reply in transcript.replies],
    )


def _steps(
    replies: Sequence[AgentReply], calls: Sequence[ToolCall], reached: Verdict | None
) -> tuple[Step, ...]:
    """A step for each reply. As in a run, a state is named by its observation."""
    by_step = {n: list(own) for n, own in itertools.groupby(calls, lambda call: call.step)}
    steps: list[Step] = []
    for n, reply in enumerate(replies):
        own = by_step.get(n, [])
        action, failed = "\n".join(call.action for call in own), any(call.error for call in own)
        said, responses = f"{reply.text}\n{action}".strip(), "\n".join(reply.responses)
        reached = own[-1].verdict if own else reached
        state = default_state(steps[-1].observation) if steps else ""
        steps.append(Step(said, action, responses, reply.thought, failed, state, reached))
    return tuple(steps)


def _with_outcomes(logs: Sequence[Log], remarks: Counter[str]) -> list[Log]:
    """Infers a reward from `passed`, or `passed` from a reward if all rewards lie in [0, 1]."""
    scaled = all(0 <= (log.episode.reward or 0) <= 1 for log in logs)
    decided = []
    for log in logs:
        reward, passed = log.episode.reward, log.passed
        if reward is None and passed is not None:
            reward = float(passed)
        elif reward is not None and passed is None and scaled:
            remarks["Transcripts without `passed`, where only a reward of 1 is a pass: {}."] += 1
            passed = reward == 1
        decided.append(replace(log, passed=passed, episode=replace(log.episode, reward=reward)))
    return decided


def _with_final_verdict(log: Log) -> Log:
    """Makes the last step's verdict the outcome, as in a run."""
    steps = log.episode.steps
    if log.passed is None or not steps:
        return log
    last = steps[-1].verdict
    if last is None or (last.score == 1) != log.passed:
        last = Verdict(float(log.passed), last.checks if last else {})
    steps = (*steps[:-1], replace(steps[-1], verdict=last))
    return replace(log, episode=replace(log.episode, steps=steps))


def read_run(folder: RunFolder) -> Logs:
    """The run's episodes in the order of training. A group repeated after a resume counts once."""
    groups: dict[tuple[int, int], list[Log]] = {}
    remarks: Counter[str] = Counter()
    try:
        environment = _environment(folder.config)
        for record in folder.journal.read("episodes"):
            place = record["index"], record.get("redraw", 0)
            groups[place] = _group(record, folder.config["contexts"], environment)
    except (LookupError, TypeError) as error:
        raise InputError(f"An episode in {folder.path} is damaged: {error!r}.") from None
    played = [log for place in sorted(groups) for log in groups[place]]
    logs = [log for log in played if log.calls]
    if not logs:
        raise InputError(
            f"{folder.path} holds no episodes. Name a run of `train` in an environment. "
            "`harness-jax report` shows single revisions."
        )
    lost, unverified = len(played) - len(logs), sum(not log.calls[0].verdict for log in logs)
    remarks["Attempts without a step, as after an outage, which are left out: {}."] = lost
    remarks["Episodes verified only at their end, as agent.verify_turns was off: {}."] = unverified
    return Logs(logs, +remarks, environment)


def _environment(config: Record) -> str:
    in_terminal = any(map(is_terminal, config.get("tasks", ())))
    return config.get("environment") or ("terminal" if in_terminal else "")


def _group(record: Record, contexts: int, environment: str) -> list[Log]:
    update, index = divmod(record["index"], contexts)
    name = f"update {update + 1}, group {index + 1}"
    name += f", redraw {record['redraw']}" if record.get("redraw") else ""
    start = Verdict(**record["start_verdict"]) if record.get("start_verdict") else None
    problem, logs = Problem(**record["problem"]), []
    for member, stored in enumerate(map(Episode.from_json, record["episodes"]), 1):
        # Prompts are most of a journal, and nothing here reads their ids.
        turns = tuple(replace(turn, prompt_ids=(), logprobs=None) for turn in stored.turns)
        episode, steps = replace(stored, turns=turns), stored.steps
        reached = [*(step.state for step in steps[1:]), None]
        calls = [_call(n, step, reached[n], environment) for n, step in enumerate(steps)]
        passed = episode.passed if episode.verdict else None
        log = Log(f"{name}, attempt {member}", problem, name, episode, calls, passed, start)
        logs.append(replace(log, stopped=_ENDINGS.get(episode.ending, ""), format="train"))
    return logs


def _call(number: int, step: Step, reached: str | None, environment: str) -> ToolCall:
    kind = kind_of_action(step.action)
    # Where observations name the states, two equal ones do not show that nothing changed.
    stayed = reached == step.state and reached != default_state(step.observation)
    in_vain = stayed and (kind == "write" or (kind, environment) == ("read", "search"))
    action = _FENCED.sub(r"\1", step.action) or step.reply
    return ToolCall(action, step.observation, number, kind, step.error, step.verdict, in_vain)
