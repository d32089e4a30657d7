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
