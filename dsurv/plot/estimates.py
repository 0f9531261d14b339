"""The spread of estimates over the replicates of a simulation."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dsurv.plot.style import COLOURS, legend, literal, prepare


def estimates(
    by_method: Mapping[str, Any], truth: Any, names: Sequence[Any], ax: Axes | None = None
) -> Axes:
    """Box plots of each method's (replicates, parameters) estimates, against the truth."""
    ax = prepare(ax)
    centres, width = np.arange(len(names)), 0.84 / len(by_method)
    handles: list[Any] = []
    for k, (values, colour) in enumerate(zip(by_method.values(), cycle(COLOURS))):
        drawn = ax.boxplot(
            np.asarray(values),
            positions=centres - 0.42 + (k + 0.5) * width,
            widths=0.8 * width,
            patch_artist=True,
            manage_ticks=False,
            showcaps=False,
            boxprops={"facecolor": (colour, 0.35), "edgecolor": colour},
            medianprops={"color": colour, "linewidth": 1.6},
            whiskerprops={"color": colour},
            flierprops={"marker": ".", "markersize": 3, "markeredgecolor": colour},
        )
        handles.append(drawn["boxes"][0])
    handles.append(ax.hlines(truth, centres - 0.46, centres + 0.46, "black", "dashed", lw=0.9))
    ax.set_xticks(centres, [literal(name) for name in names])
    ax.set_ylabel("Estimate")
    legend(ax, handles, [*by_method, "true value"])
    return ax
