"""Plots, which need matplotlib. Each takes and returns an Axes."""

from dsurv.plot.aalen import cumulative_coef, gcv_curve, l_curve, ridge
from dsurv.plot.estimates import estimates

__all__ = ["cumulative_coef", "estimates", "gcv_curve", "l_curve", "ridge"]
