"""Plots, which need matplotlib. Each takes an `ax`, or else makes one, and returns it."""

from dsurv.plot.aalen import cumulative_coef, gcv_curve, l_curve, ridge
from dsurv.plot.checks import calibration, residuals
from dsurv.plot.curves import hazard, life_table, survival
from dsurv.plot.effects import baseline, coefficients, effect
from dsurv.plot.estimates import estimates
from dsurv.plot.tuning import cv_risk, path

__all__ = [
    "baseline",
    "calibration",
    "coefficients",
    "cumulative_coef",
    "cv_risk",
    "effect",
    "estimates",
    "gcv_curve",
    "hazard",
    "l_curve",
    "life_table",
    "path",
    "residuals",
    "ridge",
    "survival",
]
