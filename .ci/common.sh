# Shared by `run` and `check`, which work in a new environment outside the checkout.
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
