"""Measures of a model's predictions. They take arrays, never models; `scorer` is the bridge."""

from dsurv.metrics.diagnostics import Envelope, residual_envelope, residuals
from dsurv.metrics.discrimination import auc, concordance_index
from dsurv.metrics.prediction_error import brier_score, integrated_brier_score, predictive_deviance
from dsurv.metrics.reliability import Calibration, calibration
from dsurv.metrics.scoring import scorer

__all__ = [
    "Calibration",
    "Envelope",
    "auc",
    "brier_score",
    "calibration",
    "concordance_index",
    "integrated_brier_score",
    "predictive_deviance",
    "residual_envelope",
    "residuals",
    "scorer",
]
