import statsmodels.api as sm
from harness import JOB, answer, load, measure

design, outcome = sm.add_constant(load("design")), load("outcome")
fits = {
    "GLM": lambda: sm.GLM(outcome, design, sm.families.Binomial()).fit(),
    "Logit": lambda: sm.Logit(outcome, design).fit(disp=0),
}
z, cost = measure(lambda: fits[JOB]().tvalues)
answer(z=z[-load("X").shape[1] :], version=sm.__version__, **cost)
