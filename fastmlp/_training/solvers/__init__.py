"""The solvers. Each runs one epoch at a time for the `Trainer`."""

from fastmlp._training.solvers.base import Solver
from fastmlp._training.solvers.lbfgs import LBFGS
from fastmlp._training.solvers.levenberg_marquardt import LevenbergMarquardt
from fastmlp._training.solvers.rprop import Rprop
from fastmlp._training.solvers.stochastic import SGD, SOAP, Adam

SOLVERS: dict[str, type[Solver]] = {
    "sgd": SGD,
    "adam": Adam,
    "soap": SOAP,
    "rprop": Rprop,
    "lbfgs": LBFGS,
    "lm": LevenbergMarquardt,
}
