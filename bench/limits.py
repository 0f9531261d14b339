"""Our kernels beside what NumPy and its BLAS get from the same core."""

from collections.abc import Iterator

from bench import peers, table, workloads
from bench.report import Row

CASES = ["kernels"]
LINKS = ["logit", "cloglog", "probit"]
# Rows come in eights, as the kernels take them. The matrices fit in cache, then do not.
DOTS = [(5_000, 200), (100_000, 200), (504, 40_000)]
GRAM = [(5_000, 200), (100_000, 50)]


def measure(name: str) -> Iterator[Row]:
    y = workloads.cohort(20_000, 10, 60).y
    with peers.shared(time=y["time"], event=y["event"]) as folder:
        found = peers.run("limits", name, folder, links=LINKS, dots=DOTS, gram=GRAM)
    for link, own in zip(LINKS, found["sweep"], strict=True):
        yield _row(f"The sweep, {link}", "ns per cell", own, 1e9)
    for shape, own in zip(DOTS, found["dots"], strict=True):
        yield _row(f"X'r, {table.shape(*shape)}", "GB/s", own, 1e-9)
    for shape, own in zip(GRAM, found["gram"], strict=True):
        yield _row(f"X'WX, {table.shape(*shape)}", "GFLOP/s", own, 1e-9)


def _row(kernel: str, unit: str, figures: dict[str, float], scale: float) -> Row:
    shown = {name: f"{scale * figure:.3g}" for name, figure in figures.items()}
    cells = {"Kernel": kernel, "Unit": unit, "dsurv": shown.pop("ours")}
    beside = ", ".join(f"`{name}` {figure}" for name, figure in shown.items())
    return Row("limits", cells | {"NumPy": beside})
