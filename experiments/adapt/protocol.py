"""The benchmark's constants. README.md gives the reason for each."""

TEST_TASKS = (
    *("banking77", "hwu_home", "poem_sentiment", "site_matching"),
    *("date_normalise", "svamp", "disfl_qa", "bbh_word_sorting"),
)

SEED = 0
HELDOUT_ROWS = 100
FEW_ROWS = {"feedback": 17, "scoring": 33}  # The variant with 50 labelled rows.

SEARCH_CALLS = 450
ROUNDS, CANDIDATES = 3, 2
PROPOSALS = ROUNDS * CANDIDATES
SMALL_REPORT = 2  # `report.failures` for the small proposer, which sets the size of its prompt.

TEMPERATURE = 0
MAX_TOKENS = {"choice": 32, "numeric": 256}  # By grader.
OTHER_MAX_TOKENS = 128

VALIDATION_ROWS = 40  # For DSPy and GEPA.
GEPA_MINIBATCH = 14  # 40 + 6 * (2 * 14 + 40) = 448 calls.
DSPY_EXTRA_TOKENS = 64  # For the JSON around an answer.
KNN_ROWS, KNN_REASONED_ROWS = 8, 3
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

ARMS = {  # Each with its proposer.
    "seed": None,
    "no_model": None,
    "dspy_knn": None,
    "dspy_bootstrap": None,
    "gepa_prompt": "strong",
    "gepa_program": "strong",
    "adapt": None,
    "adapt_small": "small",
    "adapt_strong": "strong",
}
OPTIONAL_ARMS = {"gepa_examples": "strong"}
FEW_ROW_ARMS = ("no_model", "dspy_knn", "dspy_bootstrap", "adapt")
