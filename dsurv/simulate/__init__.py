"""Data generators whose draws carry their truth."""

from dsurv.simulate.additive import AdditiveDraw, aalen_design, additive_hazard
from dsurv.simulate.cohort import bere_cohort
from dsurv.simulate.discrete import Draw, bere_design, discrete_hazard

__all__ = [
    "AdditiveDraw",
    "Draw",
    "aalen_design",
    "additive_hazard",
    "bere_cohort",
    "bere_design",
    "discrete_hazard",
]
