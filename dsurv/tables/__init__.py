"""Data steps around a fit: real times to periods, person-period tables and life tables."""

from dsurv.tables.discretization import Discretized, discretize
from dsurv.tables.life import life_table
from dsurv.tables.person_period import from_person_period, to_person_period

__all__ = ["Discretized", "discretize", "from_person_period", "life_table", "to_person_period"]
