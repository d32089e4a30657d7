"""The Reasoning Gym families that the paper names, and those with answers of several lines."""

# fmt: off
SFT = (
    "advanced_geometry", "binary_alternation", "bitwise_arithmetic", "boxnet",
    "calendar_arithmetic", "color_cube_rotation", "count_bits", "countdown", "dice",
    "fraction_simplification", "jugs", "knights_knaves", "largest_island", "maze", "mini_sudoku",
    "prime_factorization", "products", "simple_equations", "syllogism", "tower_of_hanoi", "tsumego",
)
"""The teacher corpus."""

RL = ("tower_of_hanoi", "codeio", "rotten_oranges", "simple_geometry", "maze")
"""The pool of contexts for RL."""

HARD = (
    "sokoban", "modulo_grid", "ab", "leg_counting", "rotten_oranges", "codeio", "simple_geometry",
)
"""The harder pool of one variant. Its first four are no longer unseen for that proposer."""

HEADLINE = (
    "arc_1d", "basic_arithmetic", "caesar_cipher", "circuit_logic", "complex_arithmetic",
    "count_primes", "emoji_mystery", "family_relationships", "group_anagrams", "leg_counting",
    "mahjong_puzzle", "n_queens", "palindrome_partitioning", "polynomial_equations",
    "polynomial_multiplication", "power_function", "propositional_logic", "puzzle24",
    "shortest_path", "sudoku", "zebra_puzzles",
)
"""The unseen families that the paper's headline averages."""

MULTILINE = (
    "arc_agi", "binary_matrix", "boxnet", "futoshiki", "graph_color", "kakurasu",
    "manipulate_matrix", "mini_sudoku", "modulo_grid", "n_queens", "pool_matrix", "rearc",
    "rotate_matrix", "sudoku", "survo", "tower_of_hanoi",
)
"""Those whose answers have several lines, or are long JSON, which models write on several."""
# fmt: on

UNSEEN = (*HEADLINE, "ab", "knight_swap", "letter_jumble", "modulo_grid", "sokoban")
"""The paper's Table 9, in its order."""
