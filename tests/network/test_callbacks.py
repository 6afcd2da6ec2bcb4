"""The contract between the `Trainer` and its callbacks."""

import json

import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data

from fastmlp._data.backends import make_dataset
from fastmlp._network import get_model
from fastmlp._training.callbacks import Callback
from fastmlp._training.checkpoint import CheckpointEntry, SavedRun
from fastmlp._training.options import parse_options
from fastmlp._training.trainer import Trainer

EPOCH_HOOKS = ["on_epoch_begin", "on_epoch_end"]
ONE_EPOCH_HOOKS = ["on_train_begin", *EPOCH_HOOKS, "on_train_end"]


def make_trainer(callbacks, checkpoint=None, **arguments):
    model = get_model(make_random_network([3, 4, 1]))
    options = parse_options(model.architecture, arguments)
    data = make_dataset(model.architecture, options.loss, *make_regression_data(), None)
    return Trainer(model, data, options, callbacks=callbacks, checkpoint=checkpoint)


class HookRecorder(Callback):
    """Appends `(name, hook)` to `calls` in each hook, and raises in `failing_hook`."""

    def __init__(self, name, calls, failing_hook=None, stop_reason=None):
        self.name = name
        self.calls = calls
        self.failing_hook = failing_hook
        self.stop_reason = stop_reason

    def record_call(self, hook):
        self.calls.append((self.name, hook))
        if hook == self.failing_hook:
            raise KeyboardInterrupt

    def on_train_begin(self, state):
        self.record_call("on_train_begin")

    def on_epoch_begin(self, state):
        self.record_call("on_epoch_begin")

    def on_epoch_end(self, state):
        self.record_call("on_epoch_end")
        return self.stop_reason

    def on_train_end(self, state):
        self.record_call("on_train_end")

    def close(self, state):
        self.record_call("close")


class LearningRateDecay(Callback):
    """Holds a scalar and an array as state. The scalar determines the learning rate."""

    def __init__(self):
        self.factor = 1.0
        self.parameter_sum = 0

    def on_epoch_begin(self, state):
        state.learning_rate *= self.factor

    def on_epoch_end(self, state):
        self.factor /= 2
        self.parameter_sum += state.model.parameters  # in place, so a checkpoint must copy it

    def get_state(self):
        return {"factor": self.factor, "parameter_sum": self.parameter_sum}

    def set_state(self, values):
        self.factor = values["factor"]
        self.parameter_sum = values["parameter_sum"]


def test_hooks_run_in_list_order():
    calls = []
    history = make_trainer([HookRecorder(name, calls) for name in "ab"], epochs=2).train()
    hooks = ["on_train_begin", *EPOCH_HOOKS * 2, "on_train_end", "close"]
    assert calls == [(name, hook) for hook in hooks for name in "ab"]
    assert history.stop_reason == "epochs"


@pytest.mark.parametrize("failing_hook", ONE_EPOCH_HOOKS)
def test_only_close_runs_after_exception(failing_hook):
    calls = []
    callbacks = [HookRecorder("a", calls, failing_hook), HookRecorder("b", calls)]
    with pytest.raises(KeyboardInterrupt):
        make_trainer(callbacks, epochs=1).train()
    assert calls[-3:] == [("a", failing_hook), ("a", "close"), ("b", "close")]


@pytest.mark.parametrize(
    ("stop_reasons", "expected"),
    [(["first", "second"], "second"), (["first", None], "first"), ([None, None], "epochs")],
)
def test_last_stop_reason_takes_precedence(stop_reasons, expected):
    calls = []
    callbacks = [HookRecorder(i, calls, stop_reason=each) for i, each in enumerate(stop_reasons)]
    assert make_trainer(callbacks, epochs=1).train().stop_reason == expected
    assert calls == [(i, hook) for hook in [*ONE_EPOCH_HOOKS, "close"] for i in range(2)]


@pytest.mark.parametrize("expected", ["callback", "target_loss", "patience", "epochs"])
def test_precedence_of_builtin_stop_reasons(expected):
    class LossOverride(Callback):
        def on_epoch_end(self, state):
            state.history.loss[-1] = 2.0  # monitored by `patience`
            state.loss = 2.0 / len(state.history.loss)  # monitored by `target_loss`

    # Each criterion is first met in the second epoch. They are in decreasing precedence.
    criteria = {
        "callback": lambda epoch: epoch.number == 2,
        "target_loss": 1.0,
        "patience": 1,
        "epochs": 2,
    }
    options = dict(list(criteria.items())[list(criteria).index(expected) :])
    history = make_trainer([LossOverride()], **options).train()
    assert (history.stop_reason, len(history.loss)) == (expected, 2)


def test_max_seconds_includes_time_in_callbacks(monkeypatch):
    class SlowValidation(Callback):
        clock = 0.0

        def on_epoch_end(self, state):
            self.clock += 100

    callback = SlowValidation()
    monkeypatch.setattr("fastmlp._training.trainer.perf_counter", lambda: callback.clock)
    history = make_trainer([callback], epochs=2, max_seconds=150).train()
    assert (history.stop_reason, history.seconds) == ("max_seconds", 200)


def test_callback_state_is_restored_from_checkpoint():
    saved_runs = []
    expected = LearningRateDecay()
    expected_history = make_trainer(
        [expected], CheckpointEntry(None, saved_runs.append), epochs=4
    ).train()
    values, arrays = next(run for run in saved_runs if len(run.values["history"]["loss"]) == 2)
    entry = CheckpointEntry(SavedRun(json.loads(json.dumps(values)), arrays), lambda run: None)

    actual = LearningRateDecay()
    calls = []
    history = make_trainer([actual, HookRecorder("a", calls)], entry, epochs=4).train()
    assert calls.count(("a", "on_epoch_end")) == 2
    assert history.loss == expected_history.loss
    assert actual.factor == expected.factor
    assert_bitwise_equal(actual.parameter_sum, expected.parameter_sum)
