"""Plots, which need matplotlib. Each takes an `ax`, or else makes one, and returns it."""

from dsurv.plot.aalen import cumulative_coef, gcv_curve, l_curve, ridge
from dsurv.plot.checks import calibration, residuals
from dsurv.plot.curves import hazard, incidence, life_table, survival
from dsurv.plot.effects import baseline, cluster_effects, coefficients, effect
from dsurv.plot.selection import importance, stability
from dsurv.plot.studies import boxes, by_scenario, estimates, nested_loop, power, zipper
from dsurv.plot.tuning import cv_risk, path

__all__ = [
    "baseline",
    "boxes",
    "by_scenario",
    "calibration",
    "cluster_effects",
    "coefficients",
    "cumulative_coef",
    "cv_risk",
    "effect",
    "estimates",
    "gcv_curve",
    "hazard",
    "importance",
    "incidence",
    "l_curve",
    "life_table",
    "nested_loop",
    "path",
    "power",
    "residuals",
    "ridge",
    "stability",
    "survival",
    "zipper",
]
