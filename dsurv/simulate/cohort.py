"""A synthetic stand-in for the survey of Bere et al., which is not public."""

import numpy as np
lazy import pandas as pd

from dsurv.data.checks import Seed, check_count, make_generator

# Counts among the 745 students, from the paper's Table 5.
_LEVELS = {
    "gender": {"female": 349, "male": 396},
    "ethnicity": {"black": 729, "other": 16},
    "income": {"under 1000": 134, "1000 to 4000": 405, "over 4000": 206},
    "siblings": {"0 to 3": 348, "4 to 6": 354, "7 or more": 43},
    "parent_education": {"none": 314, "matric": 154, "above matric": 277},
    "residence": {"rural": 404, "urban": 341},
}
_YES = {
    "other_drugs": 108,
    "drinking_peers": 318,
    "physical_abuse": 60,
    "sexual_abuse": 12,
    "negative_events": 217,
    "stress": 663,
    "parental_abuse": 344,
    "discipline": 441,
    "welfare": 480,
    "dysfunctional_family": 254,
    "confiding_adult": 423,
}
_TOTAL = 745
# The lasso's estimates in its Table 6.
_MALE = 0.38
_EFFECTS = {
    "other_drugs": 0.67,
    "drinking_peers": 0.34,
    "physical_abuse": 0.56,
    "parental_abuse": 0.35,
}
_AGES = np.arange(10, 31)


def bere_cohort(n: int = _TOTAL, *, random_state: Seed = None) -> pd.DataFrame:
    """Draw synthetic students, with their `age` at a first drink, or at the survey if not `drank`.

    The 17 covariates have the frequencies of the paper's Table 5, and the lasso's effects in its
    Table 6. The rest is assumed: independent covariates, risk from age 10, a logit hazard that
    peaks at 18 and again at 28, and ages at the survey from 18 to 30.
    """
    check_count("n", n, 1, 10**7)
    generator, columns = make_generator(random_state), {}
    for name, counts in _LEVELS.items():
        codes = generator.choice(len(counts), n, p=np.divide(list(counts.values()), _TOTAL))
        columns[name] = pd.Categorical.from_codes(codes, list(counts))
    frame = pd.DataFrame(
        columns | {name: generator.random(n) < yes / _TOTAL for name, yes in _YES.items()}
    )
    risk = _MALE * (frame["gender"] == "male") + sum(
        effect * frame[name] for name, effect in _EFFECTS.items()
    )
    peaks = 2.7 * np.exp(-(((_AGES - 18) / 4) ** 2)) + 1.5 * np.exp(-(((_AGES - 28) / 3) ** 2))
    drinks = generator.logistic(size=(n, len(_AGES))) < risk.to_numpy()[:, None] + peaks - 5
    first = np.where(drinks.any(axis=1), _AGES[drinks.argmax(axis=1)], _AGES[-1] + 1)
    surveyed = np.minimum(17 + generator.geometric(0.17, n), _AGES[-1])
    return frame.assign(age=np.minimum(first, surveyed), drank=first <= surveyed)
