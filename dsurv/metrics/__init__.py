"""Measures of a model's predictions. They take arrays, never models."""

from dsurv.metrics.discrimination import concordance_index

__all__ = ["concordance_index"]
