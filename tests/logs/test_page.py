"""`inspect`'s page in headless Chromium, opened from its file and without a network."""

from pathlib import Path

import pytest

from experiments.screenshot import obstacle, offline_browser
from tests.commands import result_of, write_jsonl
from tests.logs.made_up_logs import transcript

pytestmark = pytest.mark.slow

MARKUP = '</script><img src="x" onerror="console.log(1)">'
OPENING = "You are a careful engineer, who reads the whole of a ticket before any work on it. "


def episode(task, *calls, **fields):
    record = transcript(*calls, task_id=task, **fields)
    record["messages"][0]["content"] = f"{OPENING * 9}Mend the {task}."
    return record


def fails(number):
    return f"open{number}", f"Error: no ticket {number}"


LONG = [(f"cat f{n}", f"text{n}") for n in range(119)]
EPISODES = [
    episode("fuse", *map(fails, range(3)), passed=True),
    episode("fuse", *LONG, ("boil", f"Error: {MARKUP}"), passed=False),
    episode("kettle", fails(7), fails(8), ("ls", "limescale"), passed=False),
    *(episode(f"lamp {n}", ("ls", "a"), passed=True) for n in range(22)),
]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    if why := obstacle():
        pytest.skip(why)
    folder = tmp_path_factory.mktemp("page")
    logs = write_jsonl(folder / "logs.jsonl", EPISODES)
    result = result_of("inspect", f"--logs={logs}", f"--workdir={folder / 'out'}")
    with offline_browser() as browser:
        yield (
            browser.new_page(viewport={"width": 390, "height": 800}),
            Path(result["path"]).as_uri(),
        )


@pytest.fixture
def page(opened):
    """At a phone's width. No error, refusal by the policy or other request may follow."""
    (tab, address), faults = opened, []
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error),
        "request": lambda sent: sent.url.startswith(address) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(address)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def listed(page):
    return [int(name.split("#")[1]) for name in page.locator(".attempt bdi").all_inner_texts()]


def calls(page):
    return page.locator(".call .action").all_inner_texts()


def test_the_worst_come_first_and_say_what_went_wrong(page):
    assert page.locator("h1").inner_text() == "2 of 25 episodes failed"
    assert listed(page) == [3, 2, 1, *range(4, 21)]
    first = page.locator(".attempt").first.inner_text()
    assert "Mend the kettle." in first and OPENING not in first
    assert "in call 2: Error: no ticket 8" in first
    page.get_by_role("button", name="Next").click()
    assert listed(page) == [*range(21, 26)]
    assert "#21" in page.evaluate("document.activeElement.textContent")


def test_filters_and_orders_combine_and_survive_a_reload(page):
    page.get_by_label("Mark").select_option("error")
    page.get_by_label("Order").select_option("Most errors")
    assert listed(page) == [1, 3, 2]
    page.get_by_label("Outcome").select_option("Failed")
    page.get_by_label("Order").select_option("Most calls")
    page.reload()
    assert listed(page) == [2, 3]


def test_a_search_and_a_common_error_lead_to_their_calls(page):
    page.get_by_label("Search").fill("LimeScale")
    page.locator(".attempt > summary").click()
    page.wait_for_selector(".call")
    assert (listed(page), calls(page)) == ([3], ["bash ls"])
    assert page.locator("#errors td").all_inner_texts()[:3] == ["Error: no ticket N", "5", "2"]
    page.locator("#errors button").first.click()
    assert listed(page) == [3, 1]


def test_a_link_opens_a_late_call_whatever_the_filters_and_its_text_stays_text(page):
    page.locator(".attempt > summary").nth(1).click()
    page.get_by_role("link", name="First error").click()
    page.wait_for_selector(".call.error")
    address = page.url.replace("#", "?outcome=Passed#", 1)
    page.goto(address)
    assert calls(page) == [f"bash {command}" for command, _ in LONG[100:]] + ["bash boil"]
    call = page.locator(".call:focus")
    assert call.locator(".result").inner_text() == f"Error: {MARKUP}"
    assert "grpo -1.00" in call.inner_text() and 0 <= call.bounding_box()["y"] < 800
    marks = page.locator(".badge").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
    assert max(box["right"] for box in marks) <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
