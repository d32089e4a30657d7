"""The plots: each family's scores, the curves by round and by solver calls, and Oracle@m."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from harness_jax.evaluate.measures import CurveKind, MeanAcrossFamilies, Summaries, Summary
from harness_jax.report.evaluation_tables import BASELINE_TITLES
from harness_jax.report.tables import shortened
from harness_jax.stats import standard_error

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_LINES: dict[str, dict[str, Any]] = {
    "seed": {"color": "0.1", "linestyle": "-", "linewidth": 1.2},
    "constant": {"color": "0.5", "linestyle": ":", "linewidth": 1.4},
    "tool_loop": {"color": "0.35", "linestyle": "--", "linewidth": 1.2},
}
_PAPER = "Paper (hollow)"
_KEPT = "Held-out score of the kept harness"
_AXES: dict[CurveKind, tuple[str, str]] = {
    "oracle": ("m proposals", "Oracle@m (diagnostic)"),
    "round": ("Round", _KEPT),
    "search_calls": ("Solver calls to search, for each task", _KEPT),
}


def plots(summaries: Summaries) -> dict[str, bytes]:
    """PNG files, by name."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # The user's own may hand labels to TeX.
        mpl.rc("text", parse_math=False)
        mpl.rc("font", size=9)
        mpl.rc("axes", axisbelow=True)
        mpl.rc("figure.constrained_layout", h_pad=0.08, w_pad=0.08)
        mpl.rc("axes.spines", top=False, right=False)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        files = {"families.png": _png(family_plot(summaries))}
        if summaries.results.plan.reports:
            files["oracle.png"] = _png(curve_plot(summaries, "oracle"))
        if summaries.results.plan.runs:
            files["rounds.png"] = _png(curve_plot(summaries, "round"))
            files["calls.png"] = _png(curve_plot(summaries, "search_calls"))
    return files


def family_plot(summaries: Summaries) -> Figure:
    """A row for each family, with each proposer's score against the baselines."""
    plan, rows = summaries.results.plan, [*summaries.families, *summaries.means]
    panels = {}
    if plan.reports:
        panels["mean"] = f"Mean of {plan.proposals} proposals"
        panels[f"oracle_{plan.best_of}"] = f"Oracle@{plan.best_of} (diagnostic)"
    if plan.runs:
        panels[f"round_{plan.rounds}"] = f"Kept after round {plan.rounds}"
    height = len(rows) * max(0.36, 0.1 * len(plan.proposers) + 0.06)
    figure = Figure((max(7.5, 2 + 3.2 * len(panels)), height + 1.1), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (name, title) in zip(all_axes, panels.items(), strict=True):
        for y, row in enumerate(rows):
            _row(axes, y, row, name)
        if summaries.means:
            axes.axhline(len(summaries.families) - 0.5, color="0.2", linewidth=0.8)
        axes.set(title=title, xlabel="Held-out score", xlim=(-0.03, 1.03))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_yticks(range(len(rows)), [_wrapped(row.name) for row in rows])
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labeltop=len(rows) > 12)
        axes.grid(axis="x", color="0.88")
    for label in all_axes[0].get_yticklabels()[len(summaries.families) :]:
        label.set_fontweight("bold")
    drawn = [own[name] for row in rows for own in row.proposers.values() for name in panels]
    _legend(figure, rows, drawn)
    return figure


def _row(axes: Axes, y: int, row: Summary, name: str) -> None:
    if y % 2 == 0:
        axes.axhspan(y - 0.5, y + 0.5, color="0.96", linewidth=0, zorder=0)
    for baseline, style in _LINES.items():
        if fixed := row.baselines.get(baseline):
            axes.plot([fixed.value] * 2, [y - 0.44, y + 0.44], **style)
    for place, own in enumerate(row.proposers.values()):
        colour, marker = _style(place)
        each, level = own[name], y + 0.84 * ((place + 0.5) / len(row.proposers) - 0.5)
        if each.paper is not None:
            axes.plot([each.value, each.paper], [level] * 2, color=colour, alpha=0.3, linewidth=1)
            axes.plot(each.paper, level, marker, color=colour, mfc="white", markersize=4.5)
        axes.errorbar(each.value, level, xerr=each.error, fmt=marker, color=colour, markersize=4.5)


def curve_plot(summaries: Summaries, kind: CurveKind) -> Figure:
    """A panel for each group, with a curve and a band of one standard error for each arm."""
    results, groups, drawn = summaries.results, summaries.groups, list[MeanAcrossFamilies]()
    x_label, y_label = _AXES[kind]
    columns = min(len(groups), 3)
    rows = math.ceil(len(groups) / columns)
    figure = Figure((max(7.5, 4 * columns), 3.8 * rows), layout="constrained")
    for place, group in enumerate(groups):
        axes = figure.add_subplot(rows, columns, place + 1)
        for baseline, style in _LINES.items():
            if fixed := group.baselines.get(baseline):
                axes.axhline(fixed.value, **style)
        note = "Bands: one standard error across families"
        if group.tasks == 1:
            note = "One task: no error across families"
        for number, label in enumerate(group.proposers):
            curve = group.curve(label, kind)
            errors = [each.error for _, each in curve]
            if kind == "round" and len(group.families) == 1 and results.plan.runs > 1:
                rounds = results.kept(group.families[0], *results.plan.keys(label))
                errors = [standard_error([each.score for each in runs]) for runs in rounds]
                note = "Bands: one standard error across runs"
            _curve(axes, curve, errors, *_style(number))
            drawn += [each for _, each in curve]
        axes.set_title(f"{_wrapped(group.name, 40)}\n")
        axes.set_ylabel(y_label if place % columns == 0 else "")
        axes.text(0.5, 1.02, note, transform=axes.transAxes, ha="center", color="0.4", size=8)
        axes.set(xlabel=x_label, ylim=(-0.02, min(max(axes.get_ylim()[1], 0.1), 1.02)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.grid(color="0.92")
    _legend(figure, groups, drawn)
    return figure


def _curve(
    axes: Axes,
    curve: Sequence[tuple[float, MeanAcrossFamilies]],
    errors: Sequence[float | None],
    colour: str,
    marker: str,
) -> None:
    x, y = [x for x, _ in curve], np.array([each.value for _, each in curve])
    margins, every = np.array([error or 0 for error in errors]), math.ceil(len(curve) / 12)
    axes.plot(x, y, color=colour, marker=marker, markersize=4.5, markevery=every)
    axes.fill_between(x, y - margins, y + margins, color=colour, alpha=0.15, linewidth=0)
    for place, each in curve:
        if each.paper is not None:
            axes.plot(place, each.paper, marker, color=colour, mfc="none", markersize=7)


def _legend(figure: Figure, shown: Sequence[Summary], drawn: Sequence[MeanAcrossFamilies]) -> None:
    """Adds the legend on top, and makes the figure taller to hold it."""
    entries = []
    for place, label in enumerate(shown[0].proposers):
        colour, marker = _style(place)
        entries.append((_wrapped(label), Line2D([], [], color=colour, marker=marker, linestyle="")))
    for name, style in _LINES.items():
        if any(name in each.baselines for each in shown):
            entries.append((BASELINE_TITLES[name], Line2D([], [], **style)))
    if any(each.paper is not None for each in drawn):
        entries.append((_PAPER, Line2D([], [], color="0.3", marker="o", mfc="white", linestyle="")))
    labels, handles = zip(*entries, strict=True)
    inches = 0.65 + 0.075 * max(len(line) for label in labels for line in label.split("\n"))
    fit = int(figure.get_figwidth() / inches)
    legend = figure.legend(
        handles, ["-"] * len(labels), loc="outside upper center", ncols=fit, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # `legend` itself drops a label that starts with an underscore.
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def _style(place: int) -> tuple[str, str]:
    """A proposer's colour and marker."""
    return _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)]


def _wrapped(text: str, width: int = 28) -> str:
    """The text on two lines at most."""
    line = shortened(text, 2 * width)
    lines = textwrap.wrap(line, width)
    return "\n".join(lines) if len(lines) <= 2 else f"{line[:width]}\n{line[width:]}"


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return file.getvalue()
