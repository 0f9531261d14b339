import lifelines
import pandas as pd
from harness import SETTINGS, answer, load, measure

X = pd.DataFrame(load("X")).add_prefix("x")
data = X.assign(time=load("time"), event=load("event"))
fit, cost = measure(lambda: lifelines.AalenAdditiveFitter().fit(data, "time", "event"))
coef = fit.cumulative_hazards_.loc[: SETTINGS["until"], ["Intercept", *X]].iloc[-1]
answer(coef=coef.to_numpy(), version=lifelines.__version__, **cost)
