"""The experiment's constants. README.md gives the reason for each."""

from typing import Any

from experiments.adapt import protocol as benchmark

INTENTS = tuple(
    f"clinc_{name}" for name in ("auto", "banking", "domain", "home", "travel", "utility", "work")
)
ADDRESS_PARTS = ("street", "city", "number")
YES_OR_NO = ("banking", "travel")  # Domains of `clinc_domain`.
HARD_TASKS = ("gsm8k", "aqua_rat", "cruxeval_output")  # The real solvers seldom get one right.
TRAINING_TASKS = (
    *INTENTS,
    *(f"is_{domain}" for domain in YES_OR_NO),
    "us_address",
    *(f"address_{part}" for part in ADDRESS_PARTS),
    *HARD_TASKS,
)
FAMILIES = (  # Of Reasoning Gym. The demo's `chain_sum` is not among them.
    *("products", "basic_arithmetic", "decimal_chain_sum", "gcd", "lcm", "simple_equations"),
    *("spell_backward", "word_sequence_reversal", "word_sorting", "number_sorting", "count_bits"),
)
VALIDATION_TASKS = ("cuad_clause", "cuad_governing_law", "legal_overruling", "legal_unfair_tos")
UNLABELLED_TASKS = ("tatqa_table", "xquad_en")  # For validation too, but only from the seed.
TEST_TASKS = benchmark.TEST_TASKS

# A format wraps a real reply, {a}, together with another answer of the task, {b}. A form's formats
# differ only in the words X and Y, so the same code reads them, with other words.
FORMS = {
    "first line": "{a}\nY: {b}",
    "last line": "Y: {b}\n{a}",
    "json": '{{"X": {a!j}, "Y": {b!j}}}',
    "tags": "<Y>{b}</Y><X>{a}</X>",
    "bar": "{a} | Y: {b}",
    "arrow": "{b} (Y) => {a}",
}
WORDS = {  # X and Y. Each split has its own.
    "training": (
        *(("top", "second"), ("best", "backup"), ("pick", "discarded"), ("result", "draft")),
        *(("reply", "rejected"), ("output", "spare"), ("value", "fallback"), ("main", "other")),
        *(("verdict", "guess"), ("text", "earlier"), ("kept", "dropped"), ("chosen", "unlikely")),
    ),
    "more": (
        *(("final", "initial"), ("answer", "maybe"), ("label", "runner"), ("choice", "skipped")),
        *(("head", "tail"), ("good", "bad"), ("keep", "ignore"), ("content", "notes")),
        *(("solution", "attempt"), ("accepted", "refused"), ("prediction", "distractor")),
        *(("current", "previous"), ("sure", "unsure"), ("message", "debug"), ("lead", "extra")),
        *(("correct", "wrong"), ("data", "meta"), ("favourite", "outsider"), ("new", "old")),
    ),
    "third": (
        *(("first", "next"), ("prime", "minor"), ("firm", "loose"), ("exact", "rough")),
        *(("found", "lost"), ("solved", "failed"), ("agreed", "vetoed"), ("clean", "noise")),
        *(("safe", "risky"), ("valid", "stale"), ("right", "off"), ("true", "false")),
        *(("upper", "lower"), ("near", "far"), ("key", "aside"), ("core", "filler")),
        *(("pref", "alt"), ("target", "decoy"), ("guessed", "hint"), ("ready", "pending")),
        *(("done", "todo"), ("sent", "held"), ("given", "omitted"), ("latest", "oldest")),
        *(("fixed", "temp"), ("checked", "unused"), ("voted", "dissent"), ("rank1", "rank2")),
        *(
            ("finding", "remark"),
            ("conclusion", "musing"),
            ("summary", "comment"),
            ("category", "sketch"),
        ),
        *(("value2", "option"), ("return", "trace"), ("body", "log"), ("class", "rival")),
        *(("item", "memo"), ("name", "stub"), ("out", "junk"), ("tag", "idea")),
    ),
    "validation": (("winner", "loser"), ("primary", "reserve"), ("decision", "hunch")),
    "test": (("selected", "alternative"), ("response", "scratch"), ("outcome", "declined")),
}

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = 16  # For scoring a revision.
MIN_GAIN = {"first": 0.08, "more": 0.08, "third": 0.05}  # By corpus.
HELDOUT_ROWS, VALIDATION_ROWS = 100, 32
PROPOSALS = {"validation": 4, "test": 8}  # For a case with a twin.
REPAIR_PROPOSALS = 4  # For a broken or a perfect parent.
ROUNDS, CANDIDATES = 2, 2  # Test 4.
LARGE_TOKENS = 768  # For a reply of SmolLM3-3B, which was not taught to be brief.

FIELDS = {  # Of every stage.
    "revision.prompt": "brief",
    "revision.examples": True,
    "report.failures": 1,
    "report.question_chars": 200,
    "report.excerpt_chars": 110,
    "questions.feedback": 8,
    "questions.scoring": ROWS,
    "questions.heldout": HELDOUT_ROWS,
    "solver_sampling.temperature": 0.0,
    "solver_sampling.max_tokens": 48,
    "proposer_sampling.temperature": 0.8,
    "proposer_sampling.max_tokens": 256,
    "trial.seconds": 5,
    "trial.model_calls": 4,
    "trial.model_tokens": 4096,
}

SFT: dict[str, Any] = {
    "method": "sft",
    "lora_rank": 8,
    "contexts": 4,
    "steps": 1000,
    "sft.epochs": 3,
    "sft.max_tokens": 800,
    "learner.learning_rate": 3e-3,
    "learner.schedule": "cosine",
    "learner.warmup": 0.05,
    "learner.micro_batch_tokens": 128,
}
MORE_SFT = SFT | {"sft.epochs": 1, "sft.max_tokens": 640, "learner.learning_rate": 2e-3}
THIRD_SFT = SFT | {"sft.epochs": 1.5, "contexts": 6, "learner.learning_rate": 2e-3}
GRPO: dict[str, Any] = {
    "steps": 12,
    "contexts": 4,
    "group_size": 8,
    "fixed_scoring": True,
    "learner.learning_rate": 5e-4,
    "learner.schedule": "cosine",
    "learner.warmup": 0.15,
    "learner.micro_batch_tokens": 128,
}
STARTS = {1: "sft", 2: "sft", 3: "sft2", 4: "sft2"}  # For each seed of GRPO.

REPAIRED = 0.9  # A repair scores this share of the intact parent's score, and beats the broken one.

_OPENING = """\
A very small model will learn from your reply, so be brief, plain and regular. Begin with one \
sentence that says what the report shows. Quote the error or the reply's markup, but no question \
and no answer. Then remove that cause."""
ADVICE = {  # To the teacher, for each corpus.
    "first": f"{_OPENING} If the solver's reply is misread, give an edit of one line. Otherwise "
    "give the whole program, in 12 lines at most, with no comments and no copied rows.",
    "more": f"{_OPENING} If the solver's reply has markup, copy that markup with ... for each "
    "answer, and read it by an edit of one line, even if its answer is wrong. If the program is at "
    "fault, do not patch it. Write one standard program anew, always with the same names, that "
    "works as the parent was meant to.",
    "third": f"{_OPENING} Give like cases the same words and the very same program, of 8 lines at "
    "most. If the solver's reply has markup, copy that markup with ... for each answer, and read "
    "it by an edit of one line, even if its answer is wrong. Find a part by its marker, and not by "
    "its line. If the program is at fault, do not patch it. Write one that sends the solver what "
    "the parent was meant to send, but shares no name or phrase with the parent that it can avoid. "
    "Otherwise use the classifier if there are labels, code if it can be exact, reasoning for a "
    "word problem, and else four nearest rows.",
}
