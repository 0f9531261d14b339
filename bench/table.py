"""Prints Markdown tables a row at a time."""


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def seconds(value: float) -> str:
    return (
        f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):.6f}".rstrip("0").rstrip(".")
    )


def ratio(value: float) -> str:
    return (f"{value:,.0f}" if value >= 10 else f"{value:.1f}") + "\N{MULTIPLICATION SIGN}"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.1f}"
