"""Data generators whose draws carry their truth."""

from dsurv.simulate.discrete import Draw, bere_design, discrete_hazard

__all__ = ["Draw", "bere_design", "discrete_hazard"]
