"""Rewrites the tables and the chart of docs/benchmarks.md from the results that were kept."""

import re
from collections.abc import Iterable

from matplotlib.figure import Figure

from bench import report, table
from bench.report import Row
from bench.suites import TIMED
from dsurv.plot.style import COLOURS, GREY

PAGE = report.ROOT / "docs/benchmarks.md"
CHART = report.ROOT / "docs/figures/speed.png"
TITLES = {
    "lasso": "Path: ",
    "boosting": "Boosting: ",
    "regression": "Regression: ",
    "daily": "By the day: ",
    "aalen": "Aalen: ",
    "aalen-lcurve": "Aalen's L-curve against least squares: ",
    "frailty": "Frailty: ",
    "competing": "Competing risks: ",
}


def markdown(rows: Iterable[Row]) -> str:
    """One table, in which rows of the same name are joined."""
    joined: dict[str, dict[str, str]] = {}
    for row in rows:
        joined.setdefault(row.name, {}).update(row.cells)
    fullest_first = sorted(joined.values(), key=len, reverse=True)
    columns = list(dict.fromkeys(column for cells in fullest_first for column in cells))
    body = [[cells.get(column, "") for column in columns] for cells in joined.values()]
    return "\n".join(map(table.line, [columns, ["---"] * len(columns), *body]))


def fill(page: str, name: str, text: str) -> str:
    """Replace what stands between the page's markers for `name`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    filled, count = re.subn(
        f"{start}.*?{end}", lambda _: f"{start}\n\n{text}\n\n{end}", page, flags=re.S
    )
    if not count:
        raise SystemExit(f"{PAGE.name} needs the markers {start} and {end}.")
    return filled


def chart(rows: list[Row]) -> Figure:
    rows = sorted(rows, key=lambda row: next(iter(row.speed_ups.values())))
    figure = Figure(figsize=(8, 1.2 + 0.19 * len(rows)), layout="constrained")
    ax = figure.subplots()
    builds = dict.fromkeys(build for row in rows for build in row.speed_ups)
    for rank, build in enumerate(builds):
        places = [k for k, row in enumerate(rows) if build in row.speed_ups]
        ratios = [rows[k].speed_ups[build] for k in places]
        style = {"color": COLOURS[rank], "zorder": 9 - rank, "markersize": 5}
        ax.plot(ratios, places, "x" if rank else "o", label=report.BUILD_NAMES[build], **style)
    for ratio, dashes in ((1, "-"), (2, "--")):
        ax.axvline(ratio, color=GREY, linestyle=dashes, linewidth=1)
    labels = [TITLES.get(row.table, "") + row.name.replace("`", "") for row in rows]
    ax.set_yticks(range(len(rows)), labels, fontsize=8)
    ax.set(xscale="log", xlabel="Speed-up against the fastest peer", ylim=(-1, len(rows)))
    ticks = [0.1, 0.3, 1, 2, 10, 30, 100, 300]
    ax.set_xticks(ticks, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks])
    ax.grid(color="0.92")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(title="Build", loc="lower right")
    return figure


def main() -> None:
    rows, machines = [], set()
    for name, suite in TIMED.items():
        stored = report.kept(name)
        if missing := [case for case in suite.CASES if case not in stored]:
            print(f"Not measured: {name} --only {' '.join(missing)}")
        for own in (stored[case] for case in suite.CASES if case in stored):
            rows += [Row(**row) for row in own["rows"]]
            machines.add(own["machine"])
    if not rows:
        raise SystemExit("There are no results yet. Run `python -m bench` first.")
    page = fill(PAGE.read_text(), "machine", f"Measured on {'; and '.join(sorted(machines))}.")
    for name in dict.fromkeys(row.table for row in rows):
        page = fill(page, name, markdown(row for row in rows if row.table == name))
    if races := [row for row in rows if row.speed_ups]:
        chart(races).savefig(CHART, dpi=110)
        page = fill(page, "chart", f"![The speed-up in every case](figures/{CHART.name})")
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
