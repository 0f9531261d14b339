"""What the plots share."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
lazy from matplotlib import pyplot

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
GREY = "#555555"
PALE = "#BBBBBB"


def prepare(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=(6, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def as_text(label: Any) -> str:
    return ": ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def literal(label: Any) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return as_text(label).replace("$", r"\$")


def pen(number: int) -> dict[str, Any]:
    """The colour of a series, and a dash once the colours run out."""
    dashes = ["solid", "dashed", "dotted", "dashdot"]
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": dashes[number // len(COLOURS) % len(dashes)],
    }


def legend(
    ax: Axes, handles: Iterable[Any], labels: Iterable[Any], title: Any = None, **options: Any
) -> None:
    """Labels are given outright, or matplotlib would hide those that start with an underscore."""
    heading = None if title is None else literal(title)
    ax.legend(list(handles), list(map(literal, labels)), title=heading, frameon=False, **options)


def legend_above(ax: Axes, handles: Iterable[Any], labels: Iterable[Any]) -> None:
    """For plots that leave no corner free."""
    legend(
        ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize="small"
    )


def shade(ax: Axes, x: Any, lower: Any, upper: Any, colour: str, step: Any = None) -> Any:
    return ax.fill_between(x, lower, upper, step=step, color=colour, alpha=0.18, linewidth=0)


def mark(ax: Axes, x: float) -> Any:
    return ax.axvline(x, color="black", linestyle="dashed", linewidth=0.9)


def period_axis(ax: Axes) -> None:
    ax.set_xlabel("Period")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
