"""Every suite, by name."""

from bench import (
    aalen,
    aalen_levels,
    boosting,
    cliffs,
    competing,
    daily,
    estimators,
    evaluation,
    frailty,
    lasso,
    limits,
    regression,
    scale,
    selection,
    studies,
    variety,
)

# Each has CASES, and `measure(case)`, which yields the rows of its tables.
TIMED = {
    "lasso": lasso,
    "boosting": boosting,
    "regression": regression,
    "daily": daily,
    "cliffs": cliffs,
    "aalen": aalen,
    "frailty": frailty,
    "competing": competing,
    "variety": variety,
    "scale": scale,
    "limits": limits,
    "workers": estimators,
    "evaluation": evaluation,
    "studies": studies,
}
# Simulations of the methods' accuracy, which print tables for other pages of the docs.
SIMULATIONS = {
    "aalen-levels": aalen_levels.run,
    "selection": selection.run,
    "uncertainty": selection.run_uncertainty,
}
