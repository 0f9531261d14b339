import numpy as np
import sklearn.metrics
import sksurv.metrics
from harness import FOLDER, JOB, SETTINGS, answer, load, time_value
from sksurv.util import Surv
from SurvSet.data import SurvLoader


def outcome() -> np.ndarray:
    return Surv.from_arrays(load("event") > 0, load("time"))


def concordance(method: str) -> None:
    y, risk = outcome(), load("risk")
    calls = {
        "harrell": lambda: sksurv.metrics.concordance_index_censored(y["event"], y["time"], risk),
        "uno": lambda: sksurv.metrics.concordance_index_ipcw(y, y, risk, tau=y["time"].max()),
    }
    time_value(calls[method], lambda counts: counts[0], version=sksurv.__version__)


def brier() -> None:
    y, survival, times = outcome(), load("survival"), load("times")
    time_value(
        lambda: sksurv.metrics.brier_score(y, y, survival, times)[1], version=sksurv.__version__
    )


def auc() -> None:
    """The survival packages' AUC has cumulative cases, so this loop gives the incident one."""
    y, risk, times = outcome(), load("risk"), load("times")

    def in_period(period: float) -> float:
        is_case = y["event"] & (y["time"] == period)
        counts = is_case | (y["time"] > period)
        return sklearn.metrics.roc_auc_score(is_case[counts], risk[counts])

    time_value(lambda: list(map(in_period, times)), version=sklearn.__version__)


def survset(name: str) -> None:
    SurvLoader().load_dataset(name)["df"].to_csv(FOLDER / "data.csv", index=False)
    answer()


globals()[JOB](**SETTINGS)
