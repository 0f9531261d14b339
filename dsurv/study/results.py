"""A study's results, and their summaries."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Flags, Floats
from dsurv.data.checks import check_choice, check_count, listed
from dsurv.study import folder
from dsurv.study.identity import label
from dsurv.study.performance import PARTS, measure_names, performance

_LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
_PARTIAL, _ABSENT = "*", "-"


class _Overview(NamedTuple):
    summary: pd.DataFrame
    counts: dict[str, int]


class Results:
    """What the study in the folder `path` has finished, as it is on the disk at each call.

    Attributes
    ----------
    keys, methods, measures : lists of names; the keys are the arguments that the scenarios vary
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._stamp: Any = None  # the state of the files when they were last summarised
        self._refresh()

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def replicates(self, measures: Sequence[str] | None = None) -> pd.DataFrame:
        """A row per scenario, replicate and method, with a column per measure."""
        names = ["scenario", "replicate", "method", *self._chosen(measures), "error", "warning"]
        return self._rows(lambda table: table[names])

    def failures(self) -> pd.DataFrame:
        """The fits that raised or killed their worker, with their messages."""
        names = ["scenario", "replicate", "method", "error"]
        return self._rows(lambda table: table.loc[table["error"] != "", names])

    def counts(self) -> dict[str, int]:
        """The numbers of fits `done`, of those that `failed` or `warned`, and `missing`."""
        counts = self._overview().counts
        return counts | {"missing": math.prod(self._manifest.shape) - counts["done"]}

    def summary(self) -> pd.DataFrame:
        """A row per scenario, method and measure.

        `mean`, `sd` and the Monte Carlo standard error `mcse` cover `replicates` values. `failures`
        counts the fits that are left out of them because they failed.
        """
        return self._labelled(self._overview().summary.drop(columns="done"))

    def differences(self, reference: str) -> pd.DataFrame:
        """The same summary of each other method less `reference`, paired by replicate."""
        place = self.methods.index(check_choice("reference", reference, self.methods))
        keys = ["scenario", "replicate"]
        base = pd.concat([self._empty(), *(t[t["method"] == place] for t in self._chunks())])

        def paired() -> Iterator[pd.DataFrame]:
            for table in self._chunks():
                table = table[table["method"] != place].merge(base, on=keys, suffixes=("", "\n"))
                changes = {name: table[name] - table[f"{name}\n"] for name in self.measures}
                yield table.assign(**changes, error=table["error"] + table["error\n"])

        table = self._labelled(_summarize(paired, self.measures).summary.drop(columns="done"))
        table.insert(len(self.keys) + 1, "reference", reference)
        return table

    def performance(self, coefficient: int = 0, *, reference: str | None = None) -> pd.DataFrame:
        """A row per scenario, method and performance measure, with its `value` and `mcse`.

        The study must have measured "performance_0" for coefficient 0, and so on. Precision is
        relative to the method `reference`, by default the first.
        """
        reference = check_choice("reference", reference or self.methods[0], self.methods)
        fits, lines = self.estimates(coefficient).set_index("replicate"), []
        for _, scenario in fits.groupby("scenario", sort=False):
            base = scenario[scenario["method"] == reference]
            for method in (name for name in self.methods if name in set(scenario["method"])):
                own = scenario[scenario["method"] == method]
                head = [*own[self.keys].iloc[0], method]
                measured = performance(own, None if method == reference else base)
                lines += [[*head, *line, int((own["error"] != "").sum())] for line in measured]
        columns = ["method", "measure", "value", "mcse", "replicates", "failures"]
        return pd.DataFrame(lines, columns=[*self.keys, *columns])

    def estimates(self, coefficient: int = 0) -> pd.DataFrame:
        """`replicates()` with one coefficient's `estimate`, `bias`, `std_error` and limits."""
        names = measure_names(check_count("coefficient", coefficient, 0, 10**9))
        if not set(names) <= set(self.measures):
            raise ValueError(f"The study's measures must include 'performance_{coefficient}'.")
        return self.replicates(names).rename(columns=dict(zip(names, PARTS, strict=True)))

    def of_first(self, count: int, ids: Collection[str], methods: Collection[str]) -> pd.DataFrame:
        """`summary()` over the first `count` replicates of these scenarios and methods."""
        scenarios = np.isin(list(self._manifest.scenarios), list(ids))
        named = np.isin(self.methods, list(methods))

        def chunks() -> Iterator[pd.DataFrame]:
            for table in self._chunks():
                is_ours = scenarios[table["scenario"]] & named[table["method"]]
                yield table[is_ours & (table["replicate"] < count)]

        return self._labelled(_summarize(chunks, self.measures).summary.drop(columns="done"))

    def table(
        self, measures: Sequence[str] | None = None, *, spread: str = "mcse", digits: int = 3
    ) -> pd.DataFrame:
        """Text for a paper: "mean (spread)" by scenario and method, with a column per measure.

        A mean that leaves out some of the fits is starred. A last column counts any failures.
        """
        check_choice("spread", spread, ["mcse", "sd"])
        check_count("digits", digits, 0, 15)
        rows: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
        summary, chosen = self._overview().summary, self._chosen(measures)
        for line in summary[summary["measure"].isin(chosen)].to_dict("records"):
            cells = rows[line["scenario"], line["method"]]
            text = f"{line['mean']:.{digits}f}" if line["replicates"] else ""
            text += f" ({line[spread]:.{digits}f})" * math.isfinite(line[spread])
            is_partial = line["failures"] > 0 or 0 < line["replicates"] < line["done"]
            cells[line["measure"]] = text + _PARTIAL * is_partial
            cells["failures"] = max(cells.get("failures", 0), line["failures"])
        labels = [
            [_ABSENT if value is None else value for value in values]
            for values in self._manifest.scenarios.values()
        ]
        heads = [(*labels[scenario], self.methods[method]) for scenario, method in rows]
        index = pd.MultiIndex.from_tuples(heads, names=[*self.keys, "method"])
        table = pd.DataFrame(list(rows.values()), index, [*chosen, "failures"])
        return table if table["failures"].any() else table[chosen]

    def latex(self, measures: Sequence[str] | None = None, **options: Any) -> str:
        """`table` as a LaTeX tabular with booktabs' rules."""
        table = self.table(measures, **options)
        align, table = "l" * table.index.nlevels + "r" * table.shape[1], table.reset_index()
        header, *body = (
            " & ".join(str(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
            for row in [table.columns, *table.itertuples(index=False)]
        )
        lines = [rf"\begin{{tabular}}{{{align}}}", r"\toprule", header, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def write_summary(self, summary: pd.DataFrame | None = None) -> None:
        """Write `summary`, by default the usual one, to the folder's summary.csv."""
        table = self.summary() if summary is None else summary
        text = table.to_csv(index=False, lineterminator="\n")
        folder.replace_file(self.path / folder.SUMMARY, text.encode())

    def matching(self, table: pd.DataFrame, where: Mapping[str, Any] | None) -> pd.DataFrame:
        """The rows of `replicates()` or `summary()` whose scenarios have the values `where`."""
        for key, value in (where or {}).items():
            column = table[check_choice("A key of where", key, self.keys)]
            table = table[column.isna() if value is None else column == label(value)]
        if table.empty:
            raise ValueError(f"There are no results where {dict(where or {})}.")
        return table

    def _refresh(self) -> None:
        manifest = self._manifest = folder.read_manifest(self.path)
        self.keys, self.methods = manifest.keys, list(manifest.methods)
        self.measures = list(manifest.measures)

    def _overview(self) -> _Overview:
        """Read again only if the files have changed: a run ends with several summaries."""
        self._refresh()
        stamp = self._manifest.text(), folder.stamp(self.path)
        if stamp != self._stamp:
            self._last, self._stamp = _summarize(self._chunks, self.measures), stamp
        return self._last

    def _chunks(self) -> Iterator[pd.DataFrame]:
        self._refresh()
        return (table for _, table in folder.read_chunks(self.path, self._manifest))

    def _empty(self) -> pd.DataFrame:
        return folder.parse([], self._manifest)

    def _chosen(self, measures: Sequence[str] | None) -> list[str]:
        if measures is None:
            return self.measures
        names = [measures] if isinstance(measures, str) else list(measures)
        if unknown := [name for name in names if name not in self.measures]:
            raise ValueError(
                f"The study did not measure {listed(unknown)}, but {listed(self.measures, 20)}."
            )
        return names

    def _rows(self, choose: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat([*map(choose, self._chunks()), choose(self._empty())])
        table = table.sort_values(["scenario", "replicate", "method"], ignore_index=True)
        ids = np.array(list(self._manifest.scenarios))[table["scenario"]]
        table = self._labelled(table)
        table.insert(0, "scenario", ids)
        return table

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The scenarios' values and the methods' names, for their places in the manifest."""
        values = pd.DataFrame(list(self._manifest.scenarios.values()), columns=self.keys)
        labels = values.iloc[table.pop("scenario")].reset_index(drop=True)
        methods = np.array(self.methods)[table["method"]]
        return pd.concat([labels, table.assign(method=methods)], axis=1)


@dataclass
class _Sum:
    """Exact enough that the order of the rows, which varies from run to run, never shows."""

    finite: Fraction = Fraction(0)
    infinite: float = 0.0

    def add(self, values: Floats) -> None:
        is_small = np.abs(values) < 1e300
        items = values[is_small].tolist()
        rounded = math.fsum(items)
        self.finite += Fraction(rounded) + Fraction(math.fsum([*items, -rounded]))
        self.infinite += sum(values[~is_small].tolist())

    def over(self, count: int) -> float:
        return float(self.finite / count) + self.infinite / count if count > 0 else math.nan


@dataclass
class _Cell:
    """One measure of one method in one scenario."""

    total: _Sum = field(default_factory=_Sum)
    squares: _Sum = field(default_factory=_Sum)
    count: int = 0
    failures: int = 0
    done: int = 0


def _summarize(chunks: Callable[[], Iterator[pd.DataFrame]], measures: list[str]) -> _Overview:
    """Means with their Monte Carlo standard errors (Morris, White and Crowther, 2019).

    In two passes over the chunks, so that memory does not grow with the replicates.
    """
    cells: dict[tuple[int, int, int], _Cell] = defaultdict(_Cell)
    counts = {"done": 0, "failed": 0, "warned": 0}

    def columns(table: pd.DataFrame) -> Iterator[tuple[_Cell, Floats, Flags]]:
        values, failed = table[measures].to_numpy(), (table["error"] != "").to_numpy()
        for (scenario, method), rows in table.groupby(["scenario", "method"]).indices.items():
            for j, column in enumerate(values[rows].T):
                absent = np.isnan(column)
                yield cells[scenario, method, j], column[~absent], absent & failed[rows]

    for table in chunks():
        counts["done"] += len(table)
        counts["failed"] += int((table["error"] != "").sum())
        counts["warned"] += int((table["warning"] != "").sum())
        for cell, values, lost in columns(table):
            cell.total.add(values)
            cell.count += len(values)
            cell.failures += int(lost.sum())
            cell.done += len(lost)
    with np.errstate(all="ignore"):  # an infinite value has a mean, but no sd
        for cell, values, _ in (*columns(table) for table in chunks()):
            cell.squares.add((values - cell.total.over(cell.count)) ** 2)
    rows = []
    for (scenario, method, j), cell in sorted(cells.items()):
        sd = math.sqrt(cell.squares.over(cell.count - 1))
        moments = cell.total.over(cell.count), sd, sd / math.sqrt(max(cell.count, 1))
        rows.append([scenario, method, measures[j], *moments, cell.count, cell.failures, cell.done])
    names = ["scenario", "method", "measure", "mean", "sd", "mcse", "replicates", "failures"]
    summary = pd.DataFrame(rows, columns=[*names, "done"])
    return _Overview(summary.astype({"scenario": int, "method": int}), counts)
