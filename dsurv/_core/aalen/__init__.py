"""Aalen's additive model."""
