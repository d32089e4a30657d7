import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.harness.edits import apply

PARENT = """\
def solve(model, question):
    reply = model(question)
    return reply.strip()
"""
OLD, NEW = "    return reply.strip()\n", "    return reply.split()[-1]\n"
CHILD = PARENT.replace(OLD, NEW)


def block(search, replacement):
    return f"<<<<<<< SEARCH\n{search}=======\n{replacement}>>>>>>> REPLACE\n"


EDIT = block(OLD, NEW)


@pytest.mark.parametrize(
    "edit",
    [
        EDIT,
        EDIT.rstrip("\n"),
        EDIT.replace("\n", "\r\n"),
        EDIT.replace("SEARCH", "SEARCH  ").replace("=======", "======= "),
        f"```python\n{EDIT}```\nThat should do it.",
        block("    return reply.strip()   \n", NEW),
        block(f"\n{OLD}\n\n", NEW),
        block("strip()\n", "split()[-1]\n"),
    ],
    ids=["plain", "no newline", "crlf", "markers", "fenced", "spaces", "blanks", "part of a line"],
)
def test_an_edit_applies_however_it_is_laid_out(edit):
    revision = apply(PARENT, f"It rambles.\n\n{edit}")
    assert (revision.status, revision.source) == ("edited", CHILD)
    assert (revision.diagnosis, revision.parses) == ("It rambles.", True)


def test_the_parents_trailing_spaces_and_crlf_do_not_block_a_match():
    parent = PARENT.replace("strip()\n", "strip()  \n").replace("\n", "\r\n")
    assert apply(parent, EDIT).source == CHILD


def test_blocks_apply_in_order_and_can_delete():
    response = block(OLD, "    pass\n    return 1\n") + block("    pass\n", "")
    assert apply(PARENT, response).source == PARENT.replace(OLD, "    return 1\n")


def test_one_failed_block_applies_none():
    revision = apply(PARENT, EDIT + block("    reply = model(question)  # ask\n", ""))
    assert (revision.status, revision.source, revision.parses) == ("no_match", None, True)
    assert "Block 2" in revision.detail
    assert "nearest is '    reply = model(question)'" in revision.detail


@pytest.mark.parametrize(
    ("parent", "search", "status"),
    [
        ("x = 1\ny = 2\nx = 1\n", "x = 1\n", "ambiguous"),
        ("a\na\na\n", "a\na\n", "ambiguous"),
        ("max = 10\n", "x = 1\n", "no_match"),
        ("x = 1\nx = 1 + 1\n", "x = 1\n", "edited"),
    ],
)
def test_a_search_must_name_one_place(parent, search, status):
    assert apply(parent, block(search, "z = 0\n")).status == status


def test_a_row_of_equals_signs_in_the_code_is_not_the_divider():
    parent = 'PROMPT = """\nExample\n=======\nold\n"""\n'
    edit = block("Example\n=======\nold\n", "Samples\n=======\nnew\n")
    assert apply(parent, edit).source == 'PROMPT = """\nSamples\n=======\nnew\n"""\n'


@pytest.mark.parametrize(
    "response",
    [
        EDIT + EDIT[:-20],
        block("absent\n", "") + "<<<<<<< SEARCH\n",
        EDIT.replace("=======\n", ""),
        EDIT.replace("<<<<<<< SEARCH\n", ""),
        block("", NEW),
        f"```python\n{CHILD}",
        f"```python\n{PARENT}```\nbecomes\n```python\n{CHILD}",
    ],
)
def test_a_cut_off_or_incomplete_edit_is_malformed(response):
    revision = apply(PARENT, response)
    assert (revision.status, revision.source, revision.parses) == ("malformed", None, False)


@pytest.mark.parametrize(
    "response",
    [
        "",
        "I would make NO CHANGE to the prompt, but vote.",
        "```python\nreply = model(question)\n```",
        "```python\nclass A:\n    def solve(self): ...\n```",
        f"<think>\n{EDIT}</think>\nDone.",
        f"<think>\n{EDIT}",
        f"Let me try\n{EDIT}</think>\nDone.",
        f"{EDIT}It's fine.</think>Done.",
    ],
)
def test_prose_snippets_and_thinking_are_no_edit(response):
    revision = apply(PARENT, response)
    assert (revision.status, revision.source, revision.parses) == ("no_edit", None, False)


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_only_the_edit_after_the_thinking_counts(opening):
    revision = apply(PARENT, f"{opening}<<<<<<< SEARCH\na draft\n</think>\n\nIt rambles.\n{EDIT}")
    assert (revision.source, revision.diagnosis) == (CHILD, "It rambles.")


def test_an_edit_may_mention_the_think_tag():
    new = '    return reply.split("</think>")[-1]  # After </think>\n'
    assert apply(PARENT, block(OLD, new)).source == PARENT.replace(OLD, new)


@pytest.mark.parametrize(
    "response",
    ["Fine.\nNO CHANGE", "**NO CHANGE**\n", block(OLD, OLD), f"```python\n\n{PARENT}\n```"],
)
def test_an_unchanged_harness_is_the_parents_very_text(response):
    parent = PARENT.replace("\n", "\r\n")
    revision = apply(parent, response)
    assert (revision.status, revision.source, revision.parses) == ("no_change", parent, True)


@pytest.mark.parametrize(
    "program",
    [
        CHILD,
        f'FENCE = "```python"\n{CHILD}',
        f'{CHILD}PROMPT = """Reply with\n```python\nprint(1)\n```\n"""\n',
        "solve = lambda model, question: model(question)\n",
        "def solve(model, question:\n",  # It parses as a revision, and will fail to load.
    ],
)
def test_a_whole_program_is_found_among_other_fences(program):
    response = f"Was:\n```\n{PARENT}```\nNow:\n```python\n{program}```\nSo\n```\nsolve(m, q)\n```"
    revision = apply(PARENT, response)
    assert (revision.status, revision.source) == ("rewritten", program)


PIECES = ["<<<<<<< SEARCH\n", "=======\n", ">>>>>>> REPLACE\n", "```\n", '"""\n', "NO CHANGE\n"]
PIECES += ["<think>", "</think>", "\n", OLD, NEW, CHILD, EDIT]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5)).map("".join))
def test_any_response_gives_a_new_program_the_parent_or_a_cause(response):
    revision = apply(PARENT, response)
    if revision.status in ("edited", "rewritten"):
        assert revision.source not in (None, PARENT)
    else:
        assert revision.source == (PARENT if revision.status == "no_change" else None)
        assert revision.detail


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(" ab(\\.*$", max_size=6), min_size=1, max_size=8), st.data())
def test_an_edit_equals_splicing_the_lines(texts, data):
    lines = [f"{number}:{text}\n" for number, text in enumerate(texts)]
    start = data.draw(st.integers(0, len(lines) - 1))
    end = data.draw(st.integers(start + 1, len(lines)))
    revision = apply("".join(lines), block("".join(lines[start:end]), "new \\1\n"))
    assert revision.source == "".join([*lines[:start], "new \\1\n", *lines[end:]])


def test_a_whole_program_needs_the_entry_point_of_its_task():
    program = "def run(model, retrieve, question):\n    return ''\n"
    assert apply("", f"```python\n{program}```", "run").source == program
    assert apply("", f"```python\n{program}", "run").status == "malformed"
    wrong = apply("", "```python\ndef solve(model, question): pass\n```", "run")
    assert wrong.status == "no_edit"
    assert "has a corpus, so it needs run(model, retrieve, question)" in wrong.detail


def fenced(code):
    return f"```python\n{code}```\n"


@pytest.mark.parametrize("response", [EDIT, fenced(CHILD), "NO CHANGE", f"{EDIT}\nNext, the", ""])
def test_nothing_of_a_response_that_was_cut_off_is_applied(response):
    revision = apply(PARENT, f"It rambles.\n{response}", cut_off=True)
    assert (revision.status, revision.source, revision.parses) == ("malformed", None, False)
    assert "token limit" in revision.detail and revision.diagnosis == "It rambles."


@pytest.mark.parametrize(
    "remark", ["It cuts at </think> too.", "No <think>...</think> stays.", "RISKS: a lone </think>"]
)
def test_a_remark_on_the_think_tags_loses_no_edit(remark):
    first = block("    reply = model(question)\n", "    reply = model(question * 2)\n")
    both = CHILD.replace("(question)", "(question * 2)")
    assert apply(PARENT, f"{remark}\n{first}{remark}\n{EDIT}{remark}").source == both
    assert apply(PARENT, fenced(CHILD) + remark).source == CHILD


@pytest.mark.parametrize(
    "edit",
    [
        f"```python {EDIT}```",
        f"```{EDIT.rstrip()}```",
        f"1. {EDIT}",
        EDIT.replace("SEARCH", "SEARCH>"),
        EDIT.replace("SEARCH", "search: harness.py"),
        EDIT.replace("<<<<<<< SEARCH", "**<<<<SEARCH**").replace(
            ">>>>>>> REPLACE", "**>>>>REPLACE**"
        ),
        EDIT.replace(">>>>>>> REPLACE", "<<<<<<< REPLACE"),
        EDIT.replace(" REPLACE", ""),
        EDIT.replace("\n>>>>>>>", ">>>>>>>"),
        EDIT.replace("=======", "====="),
        EDIT.replace("=======", "=" * 12),
        EDIT.replace("=======", "=======\n======="),
        EDIT.replace(">>>>>>>", "=======\n>>>>>>>"),
        "```python\n" + EDIT.replace(">>>>>>>", "```\n>>>>>>>"),
        textwrap.indent(fenced(EDIT), "   "),
        f"Plan\n=======\n{EDIT}",
    ],
)
def test_a_slip_in_a_marker_is_forgiven(edit):
    revision = apply(PARENT, edit)
    assert (revision.status, revision.source) == ("edited", CHILD)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (f"{EDIT}<<<<<<< OLD\na\n=======\nb\n>>>>>>> NEW\n", "'<<<<<<< OLD' is neither"),
        (f"{EDIT}--- SEARCH\na\n=======\nb\n+++ REPLACE\n", "'--- SEARCH' is neither"),
        (f"{EDIT}<<<<<<< SEAR", "'<<<<<<< SEAR' is neither"),
        (block(OLD, f"{OLD}=======\n{NEW}"), "more than one ======= line"),
        (EDIT.replace(">>>>>>> REPLACE", ""), "has no >>>>>>> REPLACE line"),
        (f"```python\n{CHILD}", "has no closing fence"),
    ],
)
def test_a_block_that_cannot_be_read_stops_the_others_and_is_named(response, cause):
    revision = apply(PARENT, response)
    assert (revision.status, revision.source) == ("malformed", None) and cause in revision.detail


@pytest.mark.parametrize(
    "response",
    [
        f"```python:solver.py\n{CHILD}```",
        f'```py filename="solver.py"\n{CHILD}```',
        f"``` python\n{CHILD}``` That is all.",
        f"~~~python\n{CHILD}~~~",
        f"````\n{CHILD}````",
        f"Thus: ```python\n{CHILD.rstrip()}```\nDone.",
        f"## Thus ```python\n{CHILD}```",
        f"```python {CHILD}```",
        f"It said ```\nHm.\n```\nSo:\n```\n{CHILD}```",
        f"It said ```Hm.```\nand wants a ```python block.\n```\n{CHILD}```",
        f"It said\n```\nHm.\nSo:\n{fenced(CHILD)}",
        f'It said\n```\n"""Hm.\n```\n{fenced(CHILD)}',
        f"- So:\n{textwrap.indent(fenced(CHILD), '  ')}",
        f"{fenced(CHILD)}It was:\n{fenced(PARENT)}",
        f"{fenced(CHILD)}In place of:\n{fenced(PARENT.replace(OLD, ''))}",
        block("absent\n", "x\n") + fenced(CHILD),
        fenced(CHILD) + fenced(block("absent\n", "x\n")),
        f"{EDIT[:-20]}\nOr in full:\n{fenced(CHILD)}",
        fenced(CHILD.replace("-1", "0")) + block("[0]\n", "[-1]\n"),
    ],
)
def test_a_slip_around_a_whole_program_is_forgiven(response):
    revision = apply(PARENT, response)
    assert (revision.status, revision.source) == ("rewritten", CHILD)


@pytest.mark.parametrize(
    "rest",
    [
        "# Code starts with ```python\nx = 1\n",
        "# Code ends with ```\nx = 1\n",
        "# Code ends with ```\nx = (\n",
        'A = """Write ```\n~~~\n>>>>>>>>>> Go\n"""\n',
        f'A = """\n{EDIT.replace("reply", "absent")}"""\n',
    ],
)
def test_a_fence_or_a_marker_within_a_program_does_not_end_it(rest):
    assert apply(PARENT, fenced(CHILD + rest)).source == CHILD + rest


def test_helpers_in_blocks_of_their_own_join_the_program_that_needs_them():
    imports, helper = "import re\n", "def last(text):\n    return re.split(' ', text)[-1]\n"
    main = PARENT.replace("reply.strip()", "last(reply)")
    unused = fenced("print(solve(str, 'a b'))\n") + fenced("def first(text): ...\n")
    for response in (
        fenced(imports) + fenced(helper) + unused + fenced(main),
        fenced(main) + fenced(imports + helper),
        fenced(imports + helper) + block(OLD, "    return last(reply)\n"),
    ):
        names = {}
        exec(apply(PARENT, response).source, names)
        assert names["solve"](str, "a b") == "b" and "first" not in names


def test_a_piece_of_a_program_stands_neither_for_a_failed_edit_nor_against_no_change():
    parent = f"import re\n\n{PARENT}"
    piece = fenced(PARENT.replace("reply.strip()", "re.escape(reply)"))
    assert apply(parent, block("absent\n", "x\n") + piece).status == "no_match"
    assert apply(parent, f"{fenced(PARENT)}NO CHANGE").source == parent


NESTED = """\
def solve(model, question):
    for word in question.split():
        if word.isdigit():
            n = int(word)  # A count.
            return str(n)
    return model(question)
"""
DEEP = " " * 12


@pytest.mark.parametrize(
    ("search", "replacement", "old", "new"),
    [
        (
            "return str(n)\n",
            f"n += 1\n{DEEP}return str(n)\n",
            "return s",
            f"n += 1\n{DEEP}return s",
        ),
        ("return str(n)\n", f"{DEEP}return hex(n)\n", "str(n)", "hex(n)"),
        ("    return str(n)\n", "", f"{DEEP}return str(n)\n", ""),
        (f"{DEEP}    return str(n)\n", f"{DEEP}    return n\n", "str(n)", "n"),
        ("  n = int(word)\n", "  m = 1\n  n = m\n", "n = int(word)", f"m = 1\n{DEEP}n = m"),
        (
            f"# A count.\n{DEEP}return str(n)\n",
            f"# B\n{DEEP}return n\n",
            f"A count.\n{DEEP}return str(n)",
            f"B\n{DEEP}return n",
        ),
        ("str(n)\n", f"str(\n{DEEP}    n,\n{DEEP})\n", "str(n)", f"str(\n{DEEP}    n,\n{DEEP})"),
        ("return str(n)\n", 'return """a\nb"""\n', "str(n)", '"""a\nb"""'),
    ],
    ids=[
        "first word on",
        "true depth",
        "deletion",
        "too deep",
        "comment",
        "mid-line",
        "call",
        "string",
    ],
)
def test_new_lines_get_the_depth_of_the_old(search, replacement, old, new):
    assert apply(NESTED, block(search, replacement)).source == NESTED.replace(old, new)


@pytest.mark.parametrize(
    "edit",
    [
        block("if word.isdigit():\nn = int(word)  # A count.\n", "if word:\nn = 1\n"),
        block("return model(question)\n", "    return ''\n"),  # In the loop, or after it?
        block("(question)\n", "(question)\nx = 1\n"),  # In the function, or after it?
        block("return str(n)\n", "n += 1\n    return n\n"),
    ],
)
def test_an_edit_whose_depth_is_unclear_is_refused(edit):
    revision = apply(NESTED, edit)
    assert revision.source is None and "indentation" in revision.detail


def test_a_block_that_is_repeated_applies_once():
    new = f"    reply += '!'\n{OLD}"
    response = f"{block(OLD, new)}So the edit is:\n{block(OLD, new)}"
    assert apply(PARENT, response).source == PARENT.replace(OLD, new)


def test_an_edit_without_markers_keeps_the_others_from_applying():
    response = f"{EDIT}SEARCH:\nmodel(question)\nREPLACE:\nmodel(question * 2)\n"
    assert apply(PARENT, response).status == "malformed"


@st.composite
def statements(draw, name, depth):
    """Lines of a nested body that starts at `depth`, no two alike, as (depth, text)."""
    lines, level = [], depth
    for number in range(draw(st.integers(1, 5))):
        level = draw(st.integers(depth, level)) if lines else depth
        if draw(st.booleans()):
            lines.append((level, f"if {name}{number}:"))
            level += 1
        lines.append((level, f"{name}{number} = 0"))
    return lines


def written(lines, shift=0):
    return "".join(f"{' ' * (4 * depth + shift)}{text}\n" for depth, text in lines)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(statements("old", 1), st.data())
def test_a_shifted_edit_equals_the_edit_at_its_true_depth(body, data):
    lines = [(0, "def solve(model, question):"), *body]
    start = data.draw(st.integers(1, len(body)))
    depth = lines[start][0]
    ends = [n for n in range(start + 1, len(lines)) if lines[n][0] <= depth] + [len(lines)]
    end = data.draw(st.sampled_from(ends))
    old, new = lines[start:end], data.draw(statements("new", depth))
    shift = data.draw(st.integers(-4 * min(level for level, _ in old), 8))
    margin = data.draw(st.sampled_from(["", "   "]))
    edit = textwrap.indent(block(written(old, shift), written(new, shift)), margin)
    assert apply(written(lines), edit).source == written([*lines[:start], *new, *lines[end:]])


def test_a_deletion_in_mid_line_takes_its_space_along():
    parent = 'def solve(model, question):\n    return model("Say it please.")\n'
    response = "<<<<<<< SEARCH\n please\n=======\n>>>>>>> REPLACE"
    assert apply(parent, response, "solve").source == parent.replace(" please", "")
