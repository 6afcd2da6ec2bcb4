import math
import pickle
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastmlp import sizing


@pytest.mark.parametrize(
    ("input_count", "output_count", "d_e", "width", "narrower_d_c", "d_c", "width_by_connections"),
    [
        (2, 1, 5.4190, 2, 3.8989, 6.5763, 2),
        (4, 3, 4.9913, 2, 4.2712, 5.5720, 3),
        (13, 3, 21.4148, 23, 20.9318, 21.7565, 10),
        (64, 10, 43.4320, 169, 43.2317, 43.4676, 47),
    ],
)
def test_criterion_matches_reference_values(
    input_count, output_count, d_e, width, narrower_d_c, d_c, width_by_connections
):
    assert sizing.expectation_dimension(input_count, output_count) == pytest.approx(d_e, abs=5e-5)
    narrower_sizes = [input_count, width - 1, output_count]
    assert sizing.connection_dimension(narrower_sizes) == pytest.approx(narrower_d_c, abs=5e-5)
    fields = astuple(sizing.assess([input_count, width, output_count]))[:4]
    assert fields == pytest.approx((d_e, d_c, d_c / d_e, True), 1e-4)
    assert sizing.fractal(input_count, output_count) == (width,)
    assert sizing.fractal(input_count, output_count, count="connections") == (width_by_connections,)


def test_fractal_with_wide_inputs():
    assert sizing.fractal(784, 10) == (24_642,)
    assert sizing.fractal(784, 10, count="connections") == (602,)


@pytest.mark.parametrize("k", [0, 0.5, 3])
def test_expectation_dimension_uses_k_as_exponent(k):
    expected = math.log((1 + 4**k) * 10) / math.log(1 + 1 / 4)
    assert sizing.expectation_dimension(2, 8, k=k) == pytest.approx(expected)


@given(
    st.integers(1, 500),
    st.integers(1, 50),
    st.integers(1, 3),
    st.floats(0, 3),
    st.sampled_from(["neurons", "connections"]),
)
def test_fractal_returns_minimum_width(input_count, output_count, depth, k, count):
    sizes = sizing.fractal(input_count, output_count, depth=depth, k=k, count=count)
    assert sizes == sizes[:1] * depth
    assert sizing.assess([input_count, *sizes, output_count], k=k, count=count).satisfied
    if sizes[0] > 1:
        assert not sizing.assess(
            [input_count, *[sizes[0] - 1] * depth, output_count], k=k, count=count
        ).satisfied


def test_rules_match_reference_values():
    assert sizing.rules(64, 10) == {
        "fractal": (169,),
        "fractal_connections": (47,),
        "hecht_nielsen": (129,),
        "heaton": (53,),
        "mean": (37,),
        "pyramid": (25,),
        "pyramid_two_layers": (34, 19),
    }


@pytest.mark.parametrize(
    "invalid_argument", [{"n_inputs": 0}, {"depth": 0}, {"k": -1}, {"count": "edges"}]
)
def test_fractal_error_names_invalid_argument(invalid_argument):
    with pytest.raises(ValueError, match=next(iter(invalid_argument))):
        sizing.fractal(**{"n_inputs": 4, "n_outputs": 2} | invalid_argument)


def test_assessment_has_one_term_per_layer_pair():
    assessment = sizing.assess([2, 2, 1])
    first_term = np.log((1 + 4 / 3) * 4) / np.log(1 + 3 / 4)
    second_term = np.log(2 * 3) / np.log(2)
    assert assessment.terms == pytest.approx((first_term, second_term))
    assert sum(assessment.terms) == assessment.connection_dimension
    assert "terms=(" in repr(assessment)


def test_assessment_pickle_round_trip():
    assessment = sizing.assess([13, 20, 8, 3])
    restored = pickle.loads(pickle.dumps(assessment))
    assert restored == assessment
    assert len(astuple(restored)) == 5
    assert len(restored.terms) == 3
