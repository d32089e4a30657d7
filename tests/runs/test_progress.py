import io
import sys
from types import SimpleNamespace

import pytest

from harness_jax.runs import progress as module
from harness_jax.runs.progress import printable, progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


def test_time_remaining_follows_slow_steps_since_the_resume(clock, capsys):
    with progress("Training", total=10, completed=6) as bar:
        clock.now = 300
        bar.advance()
        clock.now = 360
        assert str(bar) == "Training 7/10, 0:06:00 spent, 0:14:00 remaining"
    assert capsys.readouterr() == (
        "",
        "Training 6/10, 0:00:00 spent\nTraining 7/10, 0:05:00 spent, 0:15:00 remaining\n",
    )


def test_quick_steps_do_not_flood_a_log(clock, capsys):
    with progress("Trials", total=1000) as bar:
        for _ in range(1000):
            clock.now += 1 / 32
            bar.advance()
    counts = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert counts == ["0/1000,", "480/1000,", "960/1000,", "1000/1000,"]


@pytest.mark.parametrize("terminal", [False, True])
def test_text_is_neither_markup_nor_escapes(clock, monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    with progress("[/red]", total=2) as bar:
        bar.note("[/bold] :smile: \x1b]0;title\x07")
        bar.advance(2)
    assert "[/bold] :smile: \\x1b]0;title\\x07\n" in stderr.getvalue()
    assert "[/red] 2/2" in stderr.getvalue()
    assert ("\x1b" in stderr.getvalue()) == terminal


def test_printable_keeps_ordinary_text():
    assert printable("é\t日本\n\r\x9b\u202e\ud800") == "é\t日本\n\\r\\x9b\\u202e\\ud800"
