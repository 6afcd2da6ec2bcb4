"""Exported C source, compiled and compared with the network."""

import ctypes

import numpy as np
import pytest
from helpers import DTYPES, assert_close
from model_cases import (
    CASES,
    SPECIAL_STRINGS,
    STRICT_C,
    assert_matches_predict,
    make_network_and_inputs,
    run_command,
)

VARIANTS = [(case, dtype, dtype) for case in CASES for dtype in DTYPES]
VARIANTS += [(case, *pair) for case in ("tanh", "encoded") for pair in (DTYPES, DTYPES[::-1])]


@pytest.fixture(scope="module", params=["gcc", "clang", "g++"])
def library(request, tmp_path_factory):
    """Compile all variants in one translation unit, which also detects symbol collisions."""
    output_directory = tmp_path_factory.mktemp("exported")
    for variant in VARIANTS:
        name = "_".join(variant)
        net = make_network_and_inputs(*variant[:2])[0]
        net.to_c(output_directory / f"{name}.c", name, io_dtype=variant[2], jacobian=True)
    make_network_and_inputs("encoded")[0].to_c(
        output_directory / "named.c",
        feature_names=SPECIAL_STRINGS[:4],
        labels=SPECIAL_STRINGS[4:],
        categories={3: ["red", 7]},
    )
    # The sources are concatenated because compilers omit some warnings for included files.
    (output_directory / "all.c").write_text(
        "".join(path.read_text() for path in output_directory.glob("*.c"))
    )
    standard, *flags = STRICT_C
    flags += ["-std=c++11" if request.param == "g++" else standard, "-shared", "-fPIC"]
    flags += ["-Wconversion", "-Wdouble-promotion", "-Wshadow"]
    run_command(request.param, *flags, "all.c", "-o", "all.so", "-lm", cwd=output_directory)
    return ctypes.CDLL(output_directory / "all.so")


def call_predict(library, variant, X):
    y = np.zeros((len(X), 3), X.dtype)
    for row, out in zip(X, y, strict=True):
        library["_".join([*variant, "predict"])](row.ctypes, out.ctypes)
    return y


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_compiled_source_matches_predict(library, variant):
    net, X = make_network_and_inputs(*variant[:2])
    X = X.astype(variant[2])
    assert_matches_predict(call_predict(library, variant, X), net, X)


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_compiled_jacobian_matches_network(library, variant):
    net, X = make_network_and_inputs(*variant[:2])
    X = X[2:].astype(variant[2])
    y, dy_dx = np.zeros((len(X), 3), X.dtype), np.zeros((len(X), 3, X.shape[1]), X.dtype)
    for row, *out in zip(X, y, dy_dx, strict=True):
        library["_".join([*variant, "jacobian"])](row.ctypes, out[0].ctypes, out[1].ctypes)
    assert_matches_predict(y, net, X)
    assert_close(dy_dx, net.jacobian(X), "float32" if "float32" in variant else "float64")


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_caller_requires_only_the_header(compiler, tmp_path):
    net = make_network_and_inputs("leaky_relu_custom_slope")[0]
    net.to_c(tmp_path / "net.c", jacobian=True, labels=["a", "b", "c"])
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n#include "net.h"\nint main(void) {\n'
        "float x[model_n_inputs] = {1, 2, 3, 4}, y[model_n_outputs], d[12];\n"
        'model_jacobian(x, y, d); printf("%s %g", model_labels[1], (double)d[5]); }'
    )
    run_command("gcc", *STRICT_C, "-c", "net.c", cwd=tmp_path)
    run_command(compiler, "-Wall", "-Werror", "main.c", "net.o", "-lm", cwd=tmp_path)
    label, derivative = run_command(tmp_path / "a.out").split()
    assert (label, float(derivative)) == (
        "b",
        pytest.approx(net.jacobian([1, 2, 3, 4])[1, 1], 1e-4),
    )


def test_user_header_is_not_overwritten(tmp_path):
    net = make_network_and_inputs("tanh")[0]
    net.to_c(tmp_path / "net.c")
    net.to_c(tmp_path / "net.c", "second")
    assert "second_predict" in (tmp_path / "net.h").read_text()
    (tmp_path / "net.h").write_text("user content")
    with pytest.warns(UserWarning, match="was not overwritten"):
        net.to_c(tmp_path / "net.c")
    assert (tmp_path / "net.h").read_text() == "user content"


@pytest.mark.parametrize("case", ["sigmoid", "elu", "silu", "gelu", "softplus", "softmax"])
def test_saturated_units_match_predict(library, case):
    net, X = make_network_and_inputs(case, "float64")
    y = call_predict(library, (case, "float64", "float64"), 1e4 * X)
    np.testing.assert_allclose(y, net.predict(1e4 * X), rtol=1e-9, atol=1e-9, equal_nan=False)


def test_relu_propagates_nan(library):
    X = np.full((1, 4), np.nan)
    assert np.isnan(call_predict(library, ("relu", "float64", "float64"), X)).all()


@pytest.mark.parametrize(
    ("symbol", "texts"),
    [
        ("feature_names", SPECIAL_STRINGS[:4]),
        ("labels", SPECIAL_STRINGS[4:]),
        ("categories_3", ["red", "7"]),
    ],
)
def test_string_literals_round_trip(library, symbol, texts):
    *strings, terminator = (ctypes.c_void_p * (len(texts) + 1)).in_dll(library, f"model_{symbol}")
    assert terminator is None
    for address, text in zip(strings, texts, strict=True):
        expected = text.encode("utf-8", "surrogatepass") + b"\0"
        assert ctypes.string_at(address, len(expected)) == expected


def test_source_links_only_to_libm(tmp_path):
    make_network_and_inputs("encoded_classifier")[0].to_c(tmp_path / "model.c")
    run_command("gcc", "-std=c99", "-fno-stack-protector", "-c", "model.c", cwd=tmp_path)
    assert set(run_command("nm", "-u", "model.o", cwd=tmp_path).split()) == {"U", "expf", "sqrtf"}


@pytest.mark.parametrize("name", ["", "2fast", "my-model", "a b", "é", "x\n", "a$", "int", 3])
def test_invalid_c_identifier_is_rejected(name, tmp_path):
    with pytest.raises(ValueError, match="C identifier"):
        make_network_and_inputs("tanh")[0].to_c(tmp_path / "model.c", name)
    assert not list(tmp_path.iterdir())
