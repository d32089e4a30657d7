"""Every family that was searched for room, by name: its TASK and its kind."""

from dataclasses import dataclass

DRILLS = "runs/laptop/tasks"  # Where `drills.write` saves them.


@dataclass(frozen=True)
class Family:
    name: str
    kind: str
    task: str


def _gym(kind: str, *specs: str) -> list[Family]:
    return [Family(spec.partition("?")[0], kind, f"gym:{spec}") for spec in specs]


def _drills(kind: str, *names: str, prefix: str = "") -> list[Family]:
    return [Family(name, kind, f"{prefix}{DRILLS}/{name}.jsonl") for name in names]


_ALL = [
    *_gym("numbers", "basic_arithmetic", "products", "chain_sum", "decimal_arithmetic", "gcd"),
    *_gym("numbers", "lcm", "power_function", "fraction_simplification", "count_bits"),
    *_gym("numbers", "bitwise_arithmetic?difficulty=1", "number_sequence", "simple_geometry"),
    *_gym("numbers", "prime_factorization?max_value=200", "calendar_arithmetic"),
    *_gym("numbers", "leg_counting?min_animals=1&max_animals=2&max_instances=4"),
    *_drills("numbers", "fraction_sums", "remainders"),
    *_gym("algebra", "simple_equations", "polynomial_equations", "polynomial_multiplication"),
    *_drills("algebra", "like_terms", "missing_numbers", "balances"),
    *_gym("text", "spell_backward", "word_sequence_reversal", "word_sorting", "letter_counting"),
    *_gym("text", "sentence_reordering?max_words_in_sentence=5"),
    *_drills("text", "way_back", "mirrored_codes", "roll_call", "shelf_labels", "initials"),
    *_drills("text", "timetables"),
    *_gym("reading", "needle_haystack?min_num_statements=6&max_num_statements=9"),
    *_gym("reading", "family_relationships?max_family_size=4", "syllogism", "aiw"),
    *_drills("reading", "parcels", "home_towns", "trades", "lost_property"),
    *_drills("QA", "births", "hobbies", "offices", "mascots", prefix="hotpotqa:"),
]
FAMILIES = {family.name: family for family in _ALL}
