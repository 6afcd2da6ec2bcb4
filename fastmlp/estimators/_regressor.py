"""The regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from fastmlp._data.metrics import compute_r2
from fastmlp._data.scalers import POSITIVE_OUTPUTS
from fastmlp._model.losses import LOSSES
from fastmlp._utils.arrays import Array, as_array, check_finite, is_real
from fastmlp._utils.checks import check_choice, check_number, is_auto
from fastmlp.estimators._attributes import accept_partitions
from fastmlp.estimators._fitting.task import Task, make_task
from fastmlp.estimators._parameters import insert_shared_docs, parse_n_jobs
from fastmlp.estimators._preprocessing.targets import (
    RegressionTargetEncoder,
    impute_zero_weight_targets,
)
from fastmlp.estimators._streaming.partial_fit import StreamingMLP

_LOSSES = [name for name, loss in LOSSES.items() if not loss.takes_probabilities]


@insert_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, StreamingMLP):  # type: ignore[misc]
    """A multilayer perceptron for one numeric target or several.

    Parameters
    ----------
    {parameters}
    loss : "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie"
    quantile : float or sequence of float
        For the quantile loss. With several levels, `predict` has a column for each.
    huber_delta : float
        The residual at which the Huber loss becomes linear, in interquartile ranges of the
        target, or in the target's units without preprocessing.
    tweedie_power : float
        Between 1, which would be Poisson, and 2, which would be gamma.
    output_activation : str
        "auto" is "exp" for the Poisson, gamma and Tweedie losses, otherwise "identity".
        Predictions stay in the range of the activation: "exp", "relu" and "softplus" learn the
        target divided by its mean, and the others learn it unscaled.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> X = np.linspace(0, 100, 500)[:, None]
    >>> model = MLPRegressor(random_state=0).fit(X, X[:, 0] ** 2)
    >>> float(model.predict([[50]])[0].round(-2))
    2500.0
    """

    loss: str = "squared_error"
    quantile: Any = 0.5
    huber_delta: float = 1.0
    tweedie_power: float = 1.5
    output_activation: Any = "auto"

    @available_if(StreamingMLP._check_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over these rows. The encoding of X and the scale of y adapt to them."""
        return self._partial_fit(X, y, sample_weight)

    @accept_partitions
    def predict(self, X: Any) -> Array:
        """Return shape (rows,), or (rows, outputs) for several targets or quantiles."""
        fitted = self._fitted or self._get_fitted_state()
        table = fitted.schema.parse_input(X, self)
        row_count = table.shape[0]
        outputs = fitted.strategy.allocate_output(row_count, self.n_outputs_)
        if row_count or outputs is None:
            outputs = fitted.network.predict(table, out=outputs, threads=parse_n_jobs(self.n_jobs))
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    @accept_partitions
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return bounds for this fraction of new targets, in the shape of `predict` + (2,).

        The bounds come from validation residuals, so `coverage` holds on average over rows like
        those in `fit`, not for each row.
        """
        fitted = self._get_fitted_state()
        coverage = check_number(coverage, "coverage", 0, 1, "()")
        if fitted.intervals is None:
            raise ValueError(
                "predict_interval needs residuals of at least 8 validation rows, and the last "
                "training call had fewer. Call fit with preprocessing, or pass "
                "X_val and y_val"
            )
        predicted = self.predict(X)
        bounds = fitted.intervals.compute_bounds(
            predicted.reshape(len(predicted), self.n_outputs_), coverage
        )
        if fitted.network.output in POSITIVE_OUTPUTS:
            bounds = bounds.clip(min=0)
        return bounds.reshape(*predicted.shape, 2)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R². With several quantiles, the one nearest to the median is scored."""
        encoder = self._get_fitted_state().target_encoder
        predicted, y, sample_weight = self._predict_for_scoring(X, y, sample_weight)
        if len(encoder.parsers) != self.n_outputs_:
            predicted = predicted[:, self._find_median_output()]
        sample_weight = None if sample_weight is None else as_array(sample_weight)
        y = impute_zero_weight_targets(as_array(y), sample_weight)
        y = y if is_real(y) else encoder.encode(y)
        if y.ndim == 2 and np.shape(sample_weight) == y.shape:
            check_finite(y, "y")
            return compute_r2(np.c_[predicted], y, sample_weight)
        return r2_score(y, predicted, sample_weight=sample_weight)

    def _find_median_output(self) -> int:
        return int(np.argmin(abs(np.asarray(self.quantile) - 0.5)))

    def _fit_target_encoder(self, y: Array, classes: Any) -> RegressionTargetEncoder:
        return RegressionTargetEncoder.from_targets(y)

    def _make_task(self, encoder: RegressionTargetEncoder) -> Task:
        target_count = len(encoder.parsers)
        loss = LOSSES[check_choice(self.loss, "loss", _LOSSES)]
        output = self.output_activation
        options = {loss.option: getattr(self, loss.option)} if loss.option else {}
        has_levels = loss.shares_target and np.ndim(self.quantile) > 0
        if has_levels and (target_count > 1 or not len(self.quantile)):
            raise ValueError(
                "quantile must be a number, or a non-empty sequence if y has one column; got "
                f"quantile={self.quantile!r} and {target_count} column(s)"
            )
        if is_auto(output):
            output = loss.link[0] if loss.link else "identity"
        output_count = len(self.quantile) if has_levels else target_count
        task = make_task(False, output_count, output, loss=loss.name, **options)
        return task._replace(scored_output=self._find_median_output()) if has_levels else task

    def _encode_targets(
        self, encoder: RegressionTargetEncoder, y: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        return encoder.encode(y), weights

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in [n for n in _LOSSES if LOSSES[n].link]
        return tags
