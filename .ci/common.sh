# Shared by `run` and `check`, which test an installed wheel from outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
unset PYTHONPATH

# Name a SCRATCH folder to keep the environment; a later run there reuses its dependencies.
if [[ -n ${SCRATCH:-} ]]; then
    scratch=$(mkdir -p "$SCRATCH" && cd "$SCRATCH" && pwd)
else
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
fi
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
export PATH=$scratch/venv/bin:$PATH DSURV_DIST=$scratch/dsurv-dist

# Builds the sdist, and the wheel from it, unless WHEEL names one.
build() {
    rm -rf "$DSURV_DIST"
    if [[ -n ${WHEEL:-} ]]; then
        unset DSURV_DIST
        return
    fi
    pip install --quiet build
    python -m build --outdir "$DSURV_DIST" "$root" >build.log 2>&1 || { cat build.log; exit 1; }
    WHEEL=$(echo "$DSURV_DIST"/*.whl)
}

# Takes the extras, and then pip's arguments.
install() {
    pip install --quiet --force-reinstall --no-deps "$WHEEL"
    pip install --quiet "$WHEEL[$1]" "${@:2}"
    python -c "import dsurv; dsurv.show_config()"
}

# Takes pytest's arguments, with files named as from the checkout.
run_tests() {
    python -m pytest -c "$root/pyproject.toml" -p no:cacheprovider -ra "${@/#tests/$root/tests}"
}
