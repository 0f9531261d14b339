"""Aalen's additive model: its fit, the choice of one ridge, and inference."""
