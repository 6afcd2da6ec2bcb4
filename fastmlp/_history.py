"""The results of a training call. Released pickles name this module, so it cannot move."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class History:
    """The record of one training call. Losses are in standardized units, without penalties.

    Attributes
    ----------
    loss : list of float
        For each epoch, the mean training loss. Stochastic solvers average it over the
        epoch's batches; the others measure it after the epoch's step.
    validation_loss : list of float
        For each epoch, the loss on the validation data, if there is any.
    stop_reason : str
        "epochs", "patience", "target_loss", "max_seconds", "callback", "converged" or
        "max_evaluations".
    best_epoch : int or None
        The index, in these lists, of the epoch whose weights validation restored.
    seconds : float
        The training time.
    l2, effective_parameters : float or None
        With `l2="bayes"`, the penalty that the evidence chose, and the number of
        parameters that the data determine.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    stop_reason: str = ""
    best_epoch: int | None = None
    seconds: float = 0.0
    l2: float | None = None
    effective_parameters: float | None = None

    def __repr__(self) -> str:
        parts = [f"epochs={len(self.loss)}"]
        parts += [f"loss={loss:.4g}" for loss in self.loss[-1:]]
        if self.validation_loss:
            parts.append(f"best_validation_loss={min(self.validation_loss):.4g}")
        if self.effective_parameters is not None:
            parts.append(f"effective_parameters={self.effective_parameters:.1f}")
        return f"History({', '.join(parts)}, stop_reason={self.stop_reason!r})"


@dataclass(slots=True)
class Epoch:
    """The argument of a callback, after each epoch. The callback returns True to stop training.

    Attributes
    ----------
    number : int
        The number of epochs completed in this call.
    loss, validation_loss : float, and float or None
        This epoch's entries in `history`.
    history : History
        The record so far.
    learning_rate : float or None
        The rate that the schedule multiplies. Assign to it to change later epochs.
    """

    number: int
    loss: float
    validation_loss: float | None
    history: History
    learning_rate: float | None
