"""The manual points at things that exist, and its worked examples are what the code gives."""

import ast
import asyncio
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from harness_jax.advantages import group_advantages
from harness_jax.agents import Problem
from harness_jax.credit.base import CreditContext
from harness_jax.credit.methods import assign
from harness_jax.episode import Episode, Turn
from harness_jax.harness.seeds import SEED
from harness_jax.learner.batches import Target, loss_denominator, make_prompt_batches
from harness_jax.learner.gradient import micro_batch_loss
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.rewards import load_reward
from harness_jax.settings import Settings
from harness_jax.settings.credit import CreditSettings
from tests.adapt.tabled import trials
from tests.adapt.test_halving import halve

ROOT = Path(__file__).parents[1]
# Capitals stand for a name of the user's choice. The rest are files of a user or of a workdir.
NOT_OURS = re.compile(r"[A-Z]|(^|/)harness\.py|^finalists/|^(mine|tools|classify|route)\.py")


def test_the_files_and_definitions_that_pages_name_exist():
    named = [
        (page.name, file, name)
        for page in files("WORKSPACE.md", "docs/*.md")
        for file, name in re.findall(r"(\w[\w./-]*\.py)\b(?::([\w.]*\w))?", page.read_text())
        if not NOT_OURS.search(file)
    ]
    assert named
    assert [(page, file, name) for page, file, name in named if not defines(file, name)] == []


def test_the_paper_page_names_real_tests():
    tests = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "paper.md").read_text())
    suite = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert tests
    assert [name for name in tests if f"def {name}(" not in suite] == []


def test_links_between_pages_lead_somewhere():
    pages = files("*.md", "docs/*.md", "experiments/**/*.md", "examples/**/*.md")
    broken = [
        (str(page.relative_to(ROOT)), file, anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page))
        if not exists(page.parent / file if file else page, anchor)
    ]
    assert pages and broken == []


def test_pages_that_the_code_names_exist():
    folders = ("harness_jax", "configs", "examples", "experiments")
    sources = files(*(f"{folder}/**/*.{suffix}" for folder in folders for suffix in ("py", "sh")))
    pattern = r"(?<![\w/])((?:docs|experiments)/[\w/-]+\.md)(?:#([\w-]+))?"
    named = [
        (str(source.relative_to(ROOT)), file, anchor)
        for source in sources
        for file, anchor in re.findall(pattern, source.read_text())
    ]
    assert named
    assert [each for each in named if not exists(ROOT / each[1], each[2])] == []


def test_the_worked_trial_shows_the_seed_harness():
    assert SEED in section("concepts.md", "One trial")


def test_the_worked_round_is_what_halving_does():
    text = section("concepts.md", "One round of `adapt`")
    counts = [[int(cell) for cell in row[1:] if cell.isdigit()] for row in table(text)]

    def scores(right):
        """Marks that add up to a row of the table. A dropped harness would get the rest right."""
        stages = zip([*np.diff([0, *right]), 16], (8, 8, 16), strict=False)
        return [float(n < count) for count, size in stages for n in range(size)]

    played, world = halve([trials(scores(right)) for right in counts], calls=96)
    harnesses = [played.parent, *played.candidates]
    assert [len(each.trials) for each in harnesses] == [32, 32, 16, 16]
    assert [each.ended_early for each in played.candidates] == ["", "dropped", "dropped"]
    assert played.kept is played.candidates[0]
    assert f"spend {world.account.calls} solver calls" in text
    assert f"A scores {played.kept.score:.2f} against {played.parent.score:.2f}" in text


def test_the_worked_update_is_what_training_computes():
    text, settings = section("concepts.md", "One GRPO update"), Settings()
    scores, *shown, lengths, weights = np.array([row[2:] for row in table(text)], float).T
    candidates = [Candidate("", "rewritten", True, "", trials=trials([x])) for x in scores[:3]]
    candidates.append(Candidate("Prose.", "no_edit", False, None))
    rewards = [sum(load_reward(settings.reward)(each).values()) for each in candidates]
    computed = group_advantages(rewards)
    np.testing.assert_allclose([rewards, computed], shown, atol=5e-4)
    assert f"= {np.mean(rewards):.3f}\n" in text and f"= {np.std(rewards):.3f}\n" in text

    # A response repeats its own number as a token, which finds it again in the batch.
    group = [Target(Turn((9, 9), (n,) * int(lengths[n])), a) for n, a in enumerate(computed)]
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    (batch,) = make_prompt_batches([group], mesh, settings.learner)
    (micro,) = batch.micro_batches

    def loss_of(logprobs):
        loss, _ = micro_batch_loss(logprobs, micro, settings.learner)
        return loss / loss_denominator([group], settings.learner)

    loss, gradient = jax.jit(jax.value_and_grad(loss_of))(np.full(micro.mask.shape, -1.0))
    assert f"= {loss:.3f}\n" in text
    expected = np.where(micro.mask, -weights[np.asarray(micro.targets)], 0)
    np.testing.assert_allclose(gradient, expected, atol=5e-6)


def test_the_example_of_a_credit_method_gives_the_advantages_that_it_claims():
    text, names = section("credit.md", "Adding a method"), {}
    exec(re.search(r"(?s)```python\n(.*?)```", text)[1], names)
    turn = Turn((1,), (2,))
    group = Episode((turn,) * 3, 1.0), Episode((turn,) * 2, 0.0)
    claimed = [ast.literal_eval(row) for row in re.findall(r"`(\[.*?\])`", text)]
    context, settings = CreditContext(own_method=names["recency"]), CreditSettings("own.py:recency")
    credits = asyncio.run(assign(Problem("p", ""), group, context, settings))
    got = [[credit.advantage for credit in row] for row in credits]
    assert got == [pytest.approx(row, abs=1e-5) for row in claimed]


def test_the_example_of_an_objective_clips_higher_and_takes_a_mean_for_each_response():
    text = section("extending.md", "Your own functions")
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[-1], names := {})
    mask = np.array([[[1, 1], [1, 0], [0, 0]]], bool)
    logprobs = np.log([[[2, 1], [0.5, 1], [1, 1]]])
    advantages = names["centred"](np.array([[3.0, 1, 2]]))[..., None] * mask
    value = names["by_response"](logprobs, 0 * logprobs, advantages, mask, 0.2)
    assert value == pytest.approx(((1.28 + 1) / 2 - 0.8) / 2)


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table(text):
    """The cells of the text's one table, without its header."""
    return [row.split(" | ") for row in re.findall(r"(?m)^\| (.*) \|$", text)[1:]]


def defines(file, name):
    """Whether the file is in the package or the repository, with `name`, such as `Class.method`."""
    paths = [path for path in (ROOT / "harness_jax" / file, ROOT / file) if path.exists()]
    node = ast.parse(paths[0].read_text()) if paths else None
    for part in filter(None, name.split(".")):
        node = node and next((each for each in node.body if defined_name(each) == part), None)
    return node is not None


def defined_name(statement):
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(statement, "name", None)


def files(*patterns):
    """Hidden folders are skipped, since an experiment may keep a virtual environment in one."""
    found = (path for pattern in patterns for path in ROOT.glob(pattern))
    return [path for path in found if "/." not in path.relative_to(ROOT).as_posix()]


def prose(page):
    """The page without its code blocks, whose comments would pass for headings."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
