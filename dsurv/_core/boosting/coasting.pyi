from dsurv._core.boosting.booster import Booster
from dsurv._core.common.arrays import Floats

class Coaster:
    booster: Booster
    def __init__(self, booster: Booster) -> None: ...
    def score(self, done: int, count: int, rate: float, armijo: float) -> Floats: ...
