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
export PATH=$scratch/venv/bin:$PATH

# Builds the sdist, and the wheel from it, unless DSURV_DIST names a folder that holds both.
build() {
    [[ -z ${DSURV_DIST:-} ]] || return 0
    export DSURV_DIST=$scratch/dsurv-dist
    rm -rf "$DSURV_DIST"
    pip install --quiet build
    python -m build --outdir "$DSURV_DIST" "$root" >build.log 2>&1 || { cat build.log; exit 1; }
}

# Takes the extras, and then pip's arguments.
install() {
    local wheel=("$DSURV_DIST"/*.whl)
    pip install --quiet --force-reinstall --no-deps "${wheel[0]}"
    pip install --quiet --no-compile "${wheel[0]}[$1]" "${@:2}"
    python -c "import dsurv; dsurv.show_config()"
}

# Takes pytest's arguments, with files named as from the checkout.
run_tests() {
    python -m pytest -c "$root/pyproject.toml" -p no:cacheprovider -ra "${@/#tests/$root/tests}"
}
