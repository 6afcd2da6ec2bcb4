"""Everything that a fit produces besides its training log."""

from typing import Any, NamedTuple

from fastmlp._network import Network
from fastmlp.estimators._fitting.default_fit import DefaultStrategy
from fastmlp.estimators._fitting.intervals import Intervals
from fastmlp.estimators._fitting.scikit_learn_fit import ScikitLearnStrategy
from fastmlp.estimators._fitting.strategy import FitStrategy
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._streaming.drift_monitor import DriftMonitor
from fastmlp.estimators._streaming.warmup import WarmupBuffer

#: By whether the estimator has preprocessing.
STRATEGIES: dict[bool, FitStrategy] = {False: ScikitLearnStrategy(), True: DefaultStrategy()}


class FittedState(NamedTuple):
    strategy: FitStrategy
    network: Network
    schema: Schema
    target_encoder: Any  # a `LabelEncoder` or a `RegressionTargetEncoder`
    seed: int  # of the validation split
    resolved_params: dict[str, Any]  # the value of each "auto"
    intervals: Intervals | None = None
    drift_monitor: DriftMonitor | None = None  # None if the network has no encoder to extend
    warmup_buffer: WarmupBuffer | None = None  # a stream's first rows, until they fix the schema
