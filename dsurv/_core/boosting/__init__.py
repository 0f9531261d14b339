"""Componentwise boosting."""
