import lifelines
import pandas as pd
from harness import JOB, SETTINGS, answer, load, measure, time_value

time, event, VERSION = load("time"), load("event"), lifelines.__version__


def aalen(until: float) -> None:
    X = pd.DataFrame(load("X")).add_prefix("x")
    data = X.assign(time=time, event=event)
    fit, cost = measure(lambda: lifelines.AalenAdditiveFitter().fit(data, "time", "event"))
    coef = fit.cumulative_hazards_.loc[:until, ["Intercept", *X]].iloc[-1]
    answer(coef=coef.to_numpy(), version=VERSION, **cost)


def concordance(method: str) -> None:
    score = -load("risk")
    time_value(lambda: lifelines.utils.concordance_index(time, score, event), version=VERSION)


def life_table() -> None:
    time_value(
        lambda: lifelines.KaplanMeierFitter().fit(time, event),
        lambda fit: fit.survival_function_.iloc[1:],
        version=VERSION,
    )


globals()[JOB](**SETTINGS)
