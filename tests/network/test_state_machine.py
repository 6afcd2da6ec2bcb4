"""Rejected calls and serialization round trips have no effect in any sequence of calls."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fastmlp import Network
from fastmlp._training.solvers import SOLVERS

X, Y = make_regression_data(120, 4, 2)
INVALID_X = np.where(np.arange(120)[:, None] == 77, np.nan, X)
INVALID_CALLS = [
    lambda net: net.fit(INVALID_X, Y),
    lambda net: net.fit(X, Y[:, :1], solver="sgd"),
    lambda net: net.fit(X, Y, solver="sgd", beta2=0.5),
    lambda net: net.fit(X, Y, solver="sgd", nesterov=True),
    lambda net: net.fit(X, Y, validation=(INVALID_X, Y)),
    lambda net: net.partial_fit(X, Y, sample_weight=-np.ones(120)),
    lambda net: net.predict(INVALID_X),
    lambda net: net.set_parameters(np.r_[net.get_parameters()[1:], np.inf]),
    lambda net: setattr(net, "biases", [np.zeros(9), np.zeros(3)]),
]
solvers = st.sampled_from(sorted(SOLVERS))


class NetworkStateMachine(RuleBasedStateMachine):
    @initialize(dtype=st.sampled_from(["float32", "float64"]), scale=st.booleans())
    def create_networks(self, dtype, scale):
        self.net, self.reference_net = (
            Network([4, 9, 2], dtype=dtype, scale=scale, seed=0) for _ in "ab"
        )

    @rule(solver=solvers, epochs=st.integers(1, 3), validation=st.sampled_from([None, 0.2]))
    def fit(self, **options):
        assert (
            self.net.fit(X, Y, **options).loss
            == self.reference_net.fit(X, Y, threads=1, **options).loss
        )

    @rule(solver=solvers, row_count=st.integers(20, 120))
    def partial_fit(self, solver, row_count):
        for net in (self.net, self.reference_net):
            net.partial_fit(X[:row_count], Y[:row_count], solver=solver)

    @rule(factor=st.floats(0.1, 1))
    def set_parameters(self, factor):
        for net in (self.net, self.reference_net):
            net.set_parameters(net.get_parameters() * factor)

    @rule()
    def pickle_and_unpickle(self):
        self.net = pickle.loads(pickle.dumps(self.net))

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as directory:
            self.net.save(Path(directory, "net"), solver_state=True)
            self.net = Network.load(Path(directory, "net"))

    @rule(call=st.sampled_from(INVALID_CALLS))
    def make_invalid_call(self, call):
        with pytest.raises(ValueError, match=r"\w"):
            call(self.net)

    @invariant()
    def check_predictions_match(self):
        assert_bitwise_equal(self.net.predict(X), self.reference_net.predict(X))


TestNetworkStateMachine = NetworkStateMachine.TestCase
TestNetworkStateMachine.settings = settings(
    max_examples=2 * settings().max_examples, stateful_step_count=20
)
