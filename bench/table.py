"""Markdown tables, and the numbers in them."""

from collections.abc import Iterable


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print(line(cells), flush=True)


def line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def seconds(value: float) -> str:
    return (
        f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):.6f}".rstrip("0").rstrip(".")
    )


def ratio(value: float) -> str:
    digits = 0 if value >= 10 else 1 if value >= 0.1 else 2
    return f"{value:,.{digits}f}" + "\N{MULTIPLICATION SIGN}"


def timed_ratio(time: float, speed_up: float) -> str:
    return f"{seconds(time)} ({ratio(speed_up)})"


def megabytes(*values: float) -> str:
    return "; ".join(f"{value / 1e6:,.1f}" for value in values)


def shape(*sizes: int) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in sizes)
