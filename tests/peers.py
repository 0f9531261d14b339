"""Other software's answers that tests in several folders use."""

import statsmodels.api as sm

# R's glm on UnempDur: coefficients and deviance.
GLM = {
    "logit": ([-0.0125473, -1.0729260, 1.4132055, -1.8769244, 0.6397008, 0.0058270], 7843.100),
    "cloglog": ([-0.0118439, -1.0355804, 1.3520904, -1.8018194, 0.6101272, 0.0060804], 7841.002),
    "probit": ([-0.0063710, -0.5023524, 0.6532695, -0.8732897, 0.3029831, 0.0020336], 7855.228),
}
SM_LINKS = {"logit": "Logit", "cloglog": "CLogLog", "probit": "Probit"}


def glm(table, design, link):
    family = sm.families.Binomial(getattr(sm.families.links, SM_LINKS[link])())
    model = sm.GLM(1.0 * table.event, design, family, freq_weights=table.weight)
    return model.fit(tol=1e-13)
