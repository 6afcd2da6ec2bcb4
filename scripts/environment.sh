# Shell functions that the other scripts source. Sourcing this file changes to the checkout's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Activate the virtual environment .venv, and create it if it does not exist.
activate_environment() {
    [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
    source .venv/bin/activate
}

# Print a checksum of the files and variables that determine the build and its dependencies.
compute_build_checksum() {
    {
        pwd
        env | grep -E '^(CC|(C|CPP|LD)FLAGS|FASTMLP_(BUILD_ISAS|GENERIC_BYTES|SANITIZE))=' | sort || true
        find pyproject.toml setup.py src fastmlp/include fastmlp/_version.py -type f -exec cksum {} + | sort
    } | cksum | cut -d ' ' -f 1
}

# Activate .venv and install fastmlp there in editable mode, with the comma-separated extras $1.
# pip is skipped if these extras were installed from the same sources. If it runs, setup.py
# recompiles only the modules that are not cached in build/.
install_fastmlp() {
    activate_environment
    local record=.venv/fastmlp-installs.txt checksum current
    checksum=$(compute_build_checksum)
    current=$(grep -s "^$checksum " "$record" || true)
    if ! grep -qxF "$checksum $1" <<<"$current" || ! python -c "import fastmlp" 2>/dev/null; then
        rm -f "$record"
        python -m pip install --quiet --no-compile --editable ".[$1]"
        printf '%s\n' "$current" "$checksum $1" >"$record"
    fi
}

# Copy the tracked files to a temporary directory, $checkout_copy, for a build with other settings.
copy_checkout() {
    checkout_copy=$(mktemp -d)
    trap 'rm -rf "$checkout_copy"' EXIT
    git ls-files -z | xargs -0 cp --parents --target-directory "$checkout_copy"
}
