"""The page in headless Chromium, opened from its file and without a network."""

import csv
import shutil
from pathlib import Path

import pytest

from experiments.screenshot import obstacle, offline_browser
from harness_jax.report.page import rebuild
from harness_jax.runs.folder import RunFolder
from tests.report import made_up
from tests.report.made_up import RUNS, hostile, rewrite
from tests.runs.stored import FIXTURE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tab():
    if why := obstacle():
        pytest.skip(why)
    with offline_browser() as browser:
        yield browser.new_page()


@pytest.fixture
def visit(tab):
    """Opens a run's page. No error, refusal by the policy or request may follow."""
    events = []

    def heard(event):
        events.append(event)

    def visit(folder, width=1280):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(Path(rebuild(folder)).as_uri())
        return tab

    for name in ("console", "pageerror", "request"):
        tab.on(name, heard)
    yield visit
    for name in ("console", "pageerror", "request"):
        tab.remove_listener(name, heard)
    heard_of = {getattr(event, "url", str(event)).partition("?")[0] for event in events}
    assert heard_of == {tab.url.partition("#")[0].partition("?")[0]}


def click(page, selector):
    page.locator(selector).first.dispatch_event("click")


def downloaded(page, button):
    with page.expect_download() as download:
        button.dispatch_event("click")
    return download.value


def exported(page, section):
    path = downloaded(page, page.locator(f"#{section} button:text('Export CSV')").first).path()
    assert path.read_bytes().startswith("\ufeff".encode())
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", RUNS)
def test_hostile_text_stays_text_and_within_a_phones_width(tmp_path, visit, kind):
    page = visit(RUNS[kind](tmp_path, say=hostile), width=360)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    question = page.locator("#trials .trace .prose").first.text_content()
    assert "</script><img src=x onerror=" in question and "\\u202e\\u2066\\x1b\\x00" in question
    assert page.locator("img").count() == 0 and "harness-jax" in page.title()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_exports_hold_text_that_a_spreadsheet_will_not_run(tmp_path, visit):
    words = {"billing": '=SUM(1,"2")', "shipping": " \t-1\n+ 2", "returns": "@é"}
    page = visit(made_up.adapt_run(tmp_path, say=lambda text: words.get(text, text)))
    page.get_by_label("Set", exact=True).select_option("Every set")
    rows, safe = exported(page, "trials"), {'\'=SUM(1,"2")', "'-1 + 2", "'@é"}
    assert len(rows) == 74 and {row["answer"] for row in rows} == safe
    assert {row["expected"] for row in exported(page, "questions")} == safe
    assert exported(page, "revisions")[3]["fixed"] == "3"
    assert exported(page, "cost")[-1]["Solver tokens"] == "10400"


def test_a_revision_leads_to_its_diff_its_broken_questions_and_their_traces(tmp_path, visit):
    page = visit(made_up.adapt_run(tmp_path))
    click(page, ".node:has-text('Revision 1.1')")
    assert "Hint 1" in page.locator(".detail .added").inner_text()
    click(page, ".detail button:text('2 fixed, 1 broken of 10')")
    page.get_by_label("Change", exact=True).select_option("Broken")
    click(page, "#questions summary")
    page.locator("#questions .trace").first.wait_for()
    assert page.locator("#questions .reply").all_inner_texts() == ["billing", "shipping"]
    click(page, ".detail button:text('Scoring trials')")
    page.get_by_label("Result", exact=True).select_option("Full marks")
    assert page.locator("#trials summary").count() == 3


def test_any_of_10_000_trials_can_be_found_on_a_page_that_stays_small(tmp_path, visit):
    folder = made_up.adapt_run(tmp_path, count=3333, rounds=1, finished=False)
    page = visit(folder)
    page.get_by_label("Set", exact=True).select_option("Every set")
    click(page, "#trials button:text('Next')")
    assert "16 to 30 of 10,001" in page.locator("#trials .pager").inner_text()
    assert page.locator("*").count() < 1500 and len(made_up.page_of(folder)) < 2_000_000
    page.get_by_label("Search", exact=True).fill("PARCEL 3331?")
    assert page.locator("#trials summary").count() == 3


AWKWARD = (
    "\ufeff\n\ndef solve(model, question):  \r\n\tprompt = '''é 名 😀\u00a0\r\n\r\n\n \n"
    "</script><!-- &amp; \u202e\x1b\x0c\u2028\r'''\n\n\n\treturn model(prompt)\t "
)


def pasted(page):
    """What the clipboard gives a program that the user pastes into."""
    page.evaluate("""() => {
        const box = document.body.appendChild(document.createElement("textarea"));
        box.onpaste = (event) => {
            window.pasted = event.clipboardData.getData("text/plain");
            box.remove();
        };
        box.focus({preventScroll: true});
    }""")
    page.keyboard.press("Control+V")
    return page.evaluate("window.pasted").encode()


def test_a_copied_or_downloaded_harness_is_the_stored_one(tmp_path, visit, monkeypatch):
    endings = {0: "\n\n", 2: "\r\n", 4: ""}
    monkeypatch.setattr(made_up, "harness", lambda n, say: AWKWARD + endings.get(n, f"# {n}"))
    page = visit(folder := made_up.adapt_run(tmp_path))
    assert page.locator("#harness h2").inner_text() == "Final harness"

    def check(place, level):
        stored = folder.path / "harnesses" / f"{folder.save_harness(AWKWARD + endings[level])}.py"
        file = downloaded(page, page.locator(f"{place} button:text('Download')"))
        assert file.path().read_bytes() == stored.read_bytes()
        assert file.suggested_filename == ("harness.py" if level == 4 else stored.name)
        page.locator(f"{place} button:text('Copy')").click()
        assert pasted(page) == stored.read_bytes()
        assert "\u202e" not in page.locator(f"{place} .program").text_content()

    check("#harness", 4)
    click(page, ".node:has-text('Seed')")
    check(".detail", 0)
    click(page, ".node:has-text('Revision 1.2')")
    page.get_by_text("The whole program").click()
    check(".detail", 2)
    page.locator("#harness .program").select_text()
    page.keyboard.press("Control+C")
    assert pasted(page) == AWKWARD.encode()


def test_a_copied_part_of_a_harness_keeps_its_blank_lines(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(made_up, "harness", lambda n, say: f"a = 1\n\n\n\tb = {n}\n")
    page = visit(made_up.adapt_run(tmp_path))
    page.locator("#harness .program").evaluate(
        "({firstChild: text}) => getSelection().setBaseAndExtent(text, 4, text, 10)"
    )
    page.keyboard.press("Control+C")
    assert pasted(page) == b"1\n\n\n\tb"


def test_a_revision_that_ended_early_does_not_look_harmless(tmp_path, visit):
    page = visit(made_up.ended_early_run(tmp_path))
    click(page, ".node:has-text('Revision 1.1')")
    click(page, ".detail button:text('0 fixed of 4 that its parent failed')")
    for place in (".detail", "#questions"):
        words = page.locator(place).inner_text()
        assert "only 4 of its parent's 10 questions" in words and "0 broken" not in words


def test_the_exported_mistakes_are_the_final_harnesss_on_held_out_questions(tmp_path, visit):
    page = visit(made_up.adapt_run(tmp_path, say=lambda text: {"billing": "-55"}.get(text, text)))
    page.get_by_label("Result", exact=True).select_option("Below full marks")
    rows = exported(page, "trials")
    assert [row["set"] for row in rows] == ["Final, held-out"] * 4
    assert [row["expected"] for row in rows] == ["-55", "shipping", "returns", "-55"]


def test_a_healthy_training_run_shows_each_reward_and_names_each_export(tmp_path, visit):
    page = visit(made_up.grpo_run(tmp_path))
    rewards = ["0.60", "0.80", "0.00"]  # The score, and 0.1 for loading.
    assert page.locator(".node:has-text('reward') .number b").all_inner_texts() == rewards
    assert [f"{float(row['reward']):.2f}" for row in exported(page, "revisions")[1:4]] == rewards
    buttons = page.locator("#cost button").all()
    names = [downloaded(page, each).suggested_filename for each in buttons]
    assert names == ["work-by-update.csv", "trials-on-this-page.csv", "ledger.csv"]


@pytest.mark.parametrize("width", [1280, 390])
def test_questions_with_long_openings_show_where_they_differ(tmp_path, visit, width):
    openings = {"I": "Read the ticket with care. " * 20, "W": "Think hard about this. " * 9}

    def say(text):
        return openings.get(text[0], "") + text if "3000" in text else text

    page = visit(made_up.adapt_run(tmp_path, say=say), width)
    for section in ("#trials", "#questions"):
        shown = page.locator(f"{section} summary > :nth-child(2)").all_inner_texts()
        assert len({words[:45] for words in shown}) == len(shown) > 5
        assert page.locator(f"{section} summary > :nth-child(4)").first.is_visible()


def test_a_trace_labels_its_parts_and_says_if_the_model_was_not_called(tmp_path, visit):
    def change(record):
        record["final"][0]["calls"][0]["earlier"] = "system: Be brief."
        record["final"][1]["calls"] = []

    rewrite(folder := made_up.adapt_run(tmp_path), "heldout", change)
    page = visit(folder)
    page.evaluate("document.querySelectorAll('#trials details').forEach(each => each.open = true)")
    called, alone = (page.locator("#trials .trace").nth(n).inner_text() for n in (0, 1))
    assert "Earlier messages\nsystem: Be brief.\nPrompt\nI was" in called and "Reply\n" in called
    assert "without calling the model" in alone and "without calling" not in called


def test_focus_follows_the_arrows_a_jump_and_a_change_of_page(tmp_path, visit):
    page = visit(made_up.adapt_run(tmp_path, count=20))

    def press(key, on=None):
        (page.locator(on) if on else page.keyboard).press(key)
        return page.evaluate("document.activeElement.id || document.activeElement.innerText")

    assert press("ArrowUp", on=".node[tabindex='0']").startswith("Revision 2.3")
    assert press("Home").startswith("Seed") and press("ArrowDown").startswith("Revision 1.1")
    assert page.locator(".detail h3").inner_text() == "Revision 1.1"
    assert press("Enter", on=".detail button:text('fixed')") == "questions"
    assert press("Enter", on=".detail button:text('Scoring trials')") == "trials"
    assert press("Enter", on="#trials button:text('Next')") == "Previous"  # It was the last page.
    assert press("Enter", on="nav a:text('Cost')") == "cost"


def test_a_reload_keeps_the_filters_and_the_chosen_revision(tmp_path, visit):
    page = visit(made_up.evaluate_run(tmp_path))
    for name, place in {"Tree": 1, "Comparison": 1, "Change": 1, "Set": 2, "Result": 1}.items():
        page.get_by_label(name, exact=True).select_option(index=place)
    page.get_by_label("Search", exact=True).fill("parcel ")
    click(page, ".node:has-text('Revision 1.2')")
    page.locator("nav a:text('Cost')").click()
    values = "[...document.querySelectorAll('select, input')].map(each => each.value)"
    before = page.evaluate(values), page.locator("main").inner_text()
    page.reload()
    assert (page.evaluate(values), page.locator("main").inner_text()) == before


def large_rewards(path):
    folder = made_up.grpo_run(path)
    for place in (0, 1):
        rewrite(folder, "update", lambda record: record["metrics"].update(reward=-1234.5), place)
    return folder


def released(name):
    return lambda path: RunFolder.read(shutil.copytree(FIXTURE / name, path / name))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: made_up.adapt_run(path, rounds=3), "Revision 3.2 kept"),
        (lambda path: made_up.adapt_run(path, finished=False), "Best harness so far"),
        (lambda path: made_up.evaluate_run(path, tasks=2), "RL over Base"),
        (large_rewards, "-1234.50 → -1234.50"),
        (released("evaluate_interrupted"), "Unfinished"),
        (released("grpo"), "every edit failed"),
    ],
)
def test_nothing_overruns_its_tile_or_the_screen(tmp_path, visit, make, words):
    page = visit(make(tmp_path))
    assert words.replace(" ", "") in "".join(page.locator("main").inner_text().split())
    for width in (1280, 800, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert not page.locator("html, .card, .figures *, .node, .bar").evaluate_all(
            "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML)"
        )
