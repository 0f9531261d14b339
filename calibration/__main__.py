"""Runs the suite, prints its tables as Markdown, and fails if a cell breaks its bound."""

import argparse
import sys
from math import ceil
from pathlib import Path

import pandas as pd

from calibration import real_data, suite, threats

PARTS = ["simulated", "real", "threats"]
THREAT_REPLICATES = 2000
REPLICATES = {"regression": 400, "aalen": 200, "lasso": 100, "boosting": 12}
# A title, the method, the measures that it pools, and which end is the bad one.
COLUMNS = [
    ("false rejections", "regression", "rejects_.*", "max"),
    ("coverage of β", "regression", "covers_effect", "min"),
    ("of hazards", "regression", "covers_hazards", "min"),
    ("error / spread", "regression", "width_.*", "max"),
    ("Aalen's rejections", "aalen", "rejects_.*", "max"),
    ("lasso's false selections", "lasso", "selects_noise", "max"),
    ("boosting's", "boosting", "selects_noise", "max"),
]


def overview(cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean over the cells, and in brackets the worst of them."""
    columns = {}
    for title, method, measures, worst in COLUMNS:
        own = cells[cells["method"].eq(method) & cells["measure"].str.fullmatch(measures)]
        form = "{:.2f} ({:.2f})" if "width" in measures else "{:.1%} ({:.1%})"
        figures = own.groupby(by, sort=False)["mean"].agg(["mean", worst])
        columns[title] = pd.Series([form.format(*row) for row in figures.to_numpy()], figures.index)
    return pd.DataFrame(columns).fillna("-")


def gaps(cells: pd.DataFrame) -> pd.DataFrame:
    own = cells[cells["measure"] == "life_table_gap"]
    return own.pivot_table("mean", "periods", "method", "max", sort=False).map("{:.3f}".format)


def markdown(table: pd.DataFrame) -> str:
    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    parser.add_argument("--out", type=Path, default=Path("results/calibration"))
    parser.add_argument("--share", type=float, default=1.0, help="of the usual replicates")
    options, broken = parser.parse_args(), pd.DataFrame()
    parts = options.parts or PARTS
    if "real" in parts:
        print(*map(markdown, real_data.tables()), sep="\n", flush=True)
    if "threats" in parts:
        table = threats.run(options.out / "threats", ceil(THREAT_REPLICATES * options.share))
        print(markdown(threats.overview(table)), flush=True)
        broken = threats.breaches(table)
    if "simulated" in parts:
        counts = {name: ceil(count * options.share) for name, count in REPLICATES.items()}
        cells = suite.run(options.out, counts)
        cells.to_csv(options.out / "cells.csv", index=False)
        views = [overview(cells, ["baseline", "periods"]), overview(cells, ["sample"]), gaps(cells)]
        print(*map(markdown, views), sep="\n")
        broken = pd.concat([broken, suite.breaches(cells)])
    if set(parts) != {"real"}:
        print(markdown(broken.set_index("method")) if len(broken) else "No cell breaks a bound.")
    return int(len(broken) > 0)


if __name__ == "__main__":
    sys.exit(main())
