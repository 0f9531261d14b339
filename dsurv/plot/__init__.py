"""Plots, which need matplotlib. Each takes and returns an Axes."""

from dsurv.plot.estimates import estimates

__all__ = ["estimates"]
