"""The Reasoning Gym families that the paper names, and what the proposer is told of each."""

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


_INTEGER = "The answer is the integer alone."
_SUDOKU = (
    "The answer is the solved grid alone: one row to a line, digits separated by single spaces. "
    "Right cells earn partial credit."
)

# `products` has none: the opening says all there is to say.
_DETAILS = {
    "ab": "Each asks for the end state of a token sequence under the given rewriting rules. The "
    "answer is exactly the remaining tokens, if any, separated by single spaces.",
    "advanced_geometry": "Each asks for a triangle's orthocenter, inradius or one angle, from its "
    "vertices. The answer is only (x, y) to 3 decimals, a radius with exactly 3 decimals, or an "
    "angle in degrees that is right to 2 decimals.",
    "arc_1d": "Each shows rows of digits before and after a hidden transformation, and asks to "
    "transform one more. The answer is that row alone, its digits separated by single spaces.",
    "basic_arithmetic": f"Each asks for the value of an arithmetic expression. {_INTEGER}",
    "binary_alternation": "Each asks for the fewest swaps that make a bit string alternate, or -1 "
    f"if none can. {_INTEGER}",
    "bitwise_arithmetic": "Each asks for the value of an expression over hexadecimal integers, "
    "which may have shifts. The answer is the value alone, like 0x1f or -0x3.",
    "boxnet": "Each asks for a plan by which agents on a grid bring boxes to targets of the same "
    "colour. The answer is only a JSON list with one object for each step, like "
    '[{"Agent[0.5, 0.5]": "move(box_red, target_red)"}]. It earns the share of boxes delivered.',
    "caesar_cipher": "Each gives text under a Caesar cipher of unknown shift. The answer is the "
    "plain text alone, in capitals, with no full stop added.",
    "calendar_arithmetic": "Each asks for a weekday, a count of days, a day of the month, or "
    "whether a year is a leap year. The answer is only a capitalised name like Monday, an integer, "
    "or Yes or No.",
    "circuit_logic": "Each draws a logic circuit in text and gives its inputs. The answer is its "
    "output alone: 0 or 1.",
    "codeio": "Each shows a Python program and asks for its output on a given input, or for an "
    "input that gives an output. The answer is one JSON value, compared with the recorded one even "
    "where other inputs would do. Anything but an object must be spelt as json.dumps spells it.",
    "color_cube_rotation": "Each turns a cube with coloured faces and asks about one face. The "
    "answer is the colour's name alone.",
    "complex_arithmetic": "Each asks for the sum, difference, product or quotient of two complex "
    "numbers. The answer is the number alone, like -15 + 3i. Near misses earn partial credit.",
    "count_bits": f"Each asks how many ones a number has in binary. {_INTEGER}",
    "count_primes": f"Each asks how many primes lie in a range, both ends included. {_INTEGER}",
    "countdown": "Each asks for an expression that reaches a target with every given number used "
    "once. The answer is the expression alone, with + - * / and parentheses, and without =.",
    "dice": "Each asks for the probability that some dice reach a total. The answer is only a "
    "fraction in lowest terms, without spaces, like 1/60.",
    "emoji_mystery": "Each hides a sentence in an emoji and gives a hint. The answer is exactly "
    "that sentence, with its capitals and punctuation.",
    "family_relationships": "Each describes a family and asks how one member is related to "
    "another. The answer is one word alone, like son or grandmother. For in-laws it is the "
    "elder's role, father-in-law or mother-in-law, whichever way round the question is put.",
    "fraction_simplification": "Each asks for a fraction in lowest terms. The answer is the "
    "fraction alone, as 3/4 or \\frac{3}{4}, with a denominator even if that is 1.",
    "group_anagrams": "Each asks to group words that are anagrams of each other. The answer is "
    'only a JSON list of lists of strings, in any order, like [["eat", "tea"], ["tan", "nat"]].',
    "jugs": "Each asks for moves that leave a target amount of water in one of some jugs. The "
    'answer is only a JSON list of moves, like ["fill A", "pour A->B", "empty B"].',
    "knight_swap": "Each asks whether white and black knights can trade places on a partial board. "
    'The answer is only No, or a JSON list of moves like ["w,A1,B3", "B,C1,A2"]. A solution longer '
    "than the shortest earns partial credit.",
    "knights_knaves": "Each asks who always tells the truth and who always lies, from what they "
    "say. The answer is one sentence that gives everyone a role in the question's words, like "
    '"Zoey is a sage, and Owen is a fool". Right roles earn partial credit.',
    "largest_island": "Each asks for the area of the largest connected group of ones in a grid, or "
    f"0 if there is none. {_INTEGER}",
    "leg_counting": f"Each lists animals and asks for their total number of legs. {_INTEGER}",
    "letter_jumble": "Each gives a sentence with the letters of its words shuffled. The answer is "
    "the restored words alone, in order, in any case. Right words earn partial credit.",
    "mahjong_puzzle": "Each plays rounds of a card game by given rules and asks for the last "
    "round's result. The answer is exactly Peng, Chi or Pass.",
    "maze": "Each draws a maze in arbitrary characters, and asks for the fewest steps from its "
    f"start to its goal, moving up, down, left or right. {_INTEGER}",
    "mini_sudoku": f"Each is a 4 by 4 Sudoku. {_SUDOKU}",
    "modulo_grid": "Each shows a grid of ✅ and ❌ that follows a hidden pattern, with gaps marked "
    "❔. The answer is the whole completed grid alone: one row to a line, without spaces.",
    "n_queens": "Each asks to add queens to a board so that none attacks another. The answer is "
    "the whole board alone: one row to a line, Q and _ separated by single spaces, and no "
    "whitespace around it.",
    "palindrome_partitioning": "Each asks for all the ways to split a string into palindromes. The "
    'answer is only a JSON list of lists, in any order, like [["a", "a", "b"], ["aa", "b"]].',
    "polynomial_equations": "Each asks for the real roots of a polynomial. The answer is only the "
    "distinct roots, as decimals rounded to 4 places and separated by commas, or an empty string "
    "if there is none. Near misses earn partial credit.",
    "polynomial_multiplication": "Each asks to expand a product of polynomials. The answer is the "
    "expanded polynomial alone, in Python's notation, like 6*x**2 - x.",
    "power_function": "Each raises a decimal base, sign included, to an integer power. The answer "
    "is the number alone, right to 3 significant figures, like 1.23e+4.",
    "prime_factorization": "Each asks for a number's prime factors. The answer is the factors "
    "alone, with repeats and without exponents, joined by \N{MULTIPLICATION SIGN}.",
    "propositional_logic": "Each gives premises and asks for a conclusion. The answer is one "
    "formula alone, in the question's variables, with ¬ ∧ \N{LOGICAL OR} → ↔ and parentheses. A "
    "lone variable or a tautology earns only partial credit.",
    "puzzle24": "Each asks for an expression worth 24 that uses four given numbers once each. The "
    "answer is the expression alone, with the allowed operators and parentheses, and without =.",
    "rotten_oranges": "Each asks how many minutes pass until rot has spread to every fresh orange "
    f"in a grid, or -1 if it never does. {_INTEGER}",
    "shortest_path": "Each asks for a shortest route through a grid with blocked cells. The answer "
    "is only the moves in lower case, like right down down, or the word infeasible.",
    "simple_equations": f"Each asks for the unknown in a linear equation. {_INTEGER}",
    "simple_geometry": "Each gives all but one of a polygon's interior angles and asks for the "
    "last, in degrees. The answer is the integer alone, without a unit or decimals.",
    "sokoban": "Each is a Sokoban level. The answer is only a string of the moves U, D, L and R "
    "that leaves every box on a goal, like LDURRUDL.",
    "sudoku": f"Each is a 9 by 9 Sudoku. {_SUDOKU}",
    "syllogism": "Each asks whether a conclusion follows from two premises. The answer is exactly "
    "Yes or No.",
    "tower_of_hanoi": "Each asks to move a tower of disks between given pegs. The answer is the "
    "moves alone, one to a line, like Move disk 1 from Peg 2 to Peg 3, where disk 1 is the "
    "smallest. A solution longer than the generator's earns partial credit.",
    "tsumego": "Each shows a Go board and asks for Black's capturing move. The answer is the point "
    "alone, as a column letter and a row number, like C4.",
    "zebra_puzzles": "Each gives clues about the people in a row of houses and asks who lives in "
    "one. The answer is the name alone, in any case.",
}


def describe(family: str) -> str:
    """The family's description for the proposer."""
    opening = (  # Adapters were trained on these words.
        f"Reasoning Gym's {family.replace('_', ' ')} questions. "
        "The grader reads the returned string as the final answer."
    )
    return f"{opening} {_DETAILS.get(family, '')}".rstrip()
