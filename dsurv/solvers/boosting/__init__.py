"""Componentwise boosting, and where it stops."""
