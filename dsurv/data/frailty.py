"""The clusters that share a random intercept."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from dsurv._core.common.arrays import Flags, Indices
from dsurv._core.likelihood.frailty import MAX_SD
from dsurv.data.checks import as_column, check_choice, check_length, check_number, first_row, plain
from dsurv.data.outcome import label_codes, read_labels
from dsurv.data.sample import Sample

MAX_CLUSTER_WEIGHT = 1e10  # past this, rounding in a cluster's likelihood stalls the fit


@dataclass(frozen=True)
class Intercepts:
    of_row: Indices  # codes from 0, in order of first appearance
    labels: NDArray[Any]
    sd: float | None  # None to estimate it
    normal_at: str = "auto"
    survivors: Flags | None = None  # the rows that are seen only because they lasted until entry


def cluster_labels(name: str, values: Any) -> NDArray[Any]:
    """Numbers stay numbers in a column of objects, so that 3 is found again as 3.0."""
    column = as_column(name, values)
    if column.dtype.kind == "O" and all(isinstance(label, Real) for label in column):
        column = np.array(column.tolist())
    return read_labels(name, column)


def resampling_units(clusters: Indices, subject: Indices | None) -> Indices:
    """The clusters, joined wherever a subject moves between them."""
    if (
        subject is None
        or (clusters[np.unique(subject, return_index=True)[1]][subject] == clusters).all()
    ):
        return clusters
    size = clusters.max() + subject.max() + 2
    links = coo_array((np.ones(len(subject)), (clusters, size - 1 - subject)), (size, size))
    return label_codes(connected_components(links, directed=False)[1][clusters])


def read_intercepts(
    name: str,
    values: Any,
    sd: object,
    normal_at: object,
    sample: Sample,
    cluster: Indices | None = None,
) -> Intercepts | None:
    """`cluster` holds the units that resampling draws, where those are larger."""
    normal_at = check_choice("frailty_at", normal_at, ["auto", "origin", "entry"])
    if values is None:
        if sd is not None:
            raise ValueError("frailty_sd needs frailty, which says who shares an intercept.")
        return None
    labels, weight = cluster_labels(name, values), sample.weight
    check_length(name, labels, "y", len(weight))
    codes = label_codes(labels)
    firsts = np.unique(codes, return_index=True)[1]
    if sd is None and np.ptp(codes[weight > 0]) == 0:
        raise ValueError(f"{name} has one value only, so no variance between clusters exists.")
    if (is_heavy := np.bincount(codes, weight) > MAX_CLUSTER_WEIGHT).any():
        raise ValueError(
            f"sample_weight sums past the limit of {MAX_CLUSTER_WEIGHT:,.0f} in one cluster of a "
            f"frailty, {plain(labels[firsts[first_row(is_heavy)]])!r}. If these are "
            "not counts, pass weight_type='sampling'."
        )
    if sample.is_sampling and sd != 0:
        # Weighted members pass for a larger cluster of twins, and no scaling undoes that.
        largest = np.zeros(len(firsts))
        np.maximum.at(largest, codes, weight)
        if (differs := (weight > 0) & (weight < (1 - 1e-6) * largest[codes])).any():
            raise ValueError(
                f"Sampling weights differ within {plain(labels[first_row(differs)])!r}, a cluster "
                "of the frailty, which would bias its sd and every effect. Name the column as "
                "cluster instead, for the population's effects with robust errors. A frailty "
                "takes weights that are constant within its clusters."
            )
    if cluster is not None and (crosses := cluster != cluster[firsts][codes]).any():
        row = first_row(crosses)
        raise ValueError(
            f"{name} has {plain(labels[row])!r} in two values of cluster (rows "
            f"{firsts[codes[row]]} and {row}), so resampling would split it. Leave cluster out, "
            "or give each its own label."
        )
    return Intercepts(
        codes,
        labels[firsts],
        None if sd is None else check_number("frailty_sd", sd, 0, MAX_SD),
        normal_at,
    )
