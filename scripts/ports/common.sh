# Sourced by each check. It changes to the checkout's root and copies the checkout to $checkout_copy.
source "$(dirname "${BASH_SOURCE[0]}")/../environment.sh"
copy_checkout
export OPENBLAS_NUM_THREADS=1

tools=$checkout_copy/.tools    # build tools for the host
target=$checkout_copy/.target  # the target's CPython
version=$("${PYTHON:-python3}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
suites=(tests/engine tests/network tests/files)

# Create a conda-forge environment in the directory $1. The other arguments go to micromamba.
create_conda_environment() {
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# Create and activate an environment with the build requirements and the packages in the arguments.
install_build_tools() {
    "${PYTHON:-python3}" -m venv "$tools"
    source "$tools/bin/activate"
    pip install --quiet --upgrade setuptools Cython numpy "$@"
}

get_zig_requirement() {
    grep -oE 'ziglang[^;]+' pyproject.toml
}

# Install NumPy's platform-specific headers for the wheel platform $1, and print their directory.
install_numpy_headers() {
    pip install --quiet --only-binary :all: --platform "$1" --target "$checkout_copy/.numpy-$1" numpy >&2
    echo "$checkout_copy/.numpy-$1/numpy/_core/include"
}

# Build a wheel for the platform $1 with the extension suffix $2. CC selects the compiler.
cross_build() {
    _PYTHON_HOST_PLATFORM=$1 SETUPTOOLS_EXT_SUFFIX=$2 \
        pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$checkout_copy/dist" "$checkout_copy"
    ls "$checkout_copy/dist"
}

# Change to the copy, and install the wheel and the test requirements. The arguments go to pip.
install_for_tests() {
    cd "$checkout_copy"
    pip install --quiet --only-binary :all: "$(echo dist/*.whl)[sklearn,onnx]" \
        --requirement tests/requirements.txt "$@"
    rm -r fastmlp  # the source package would shadow the wheel
}
