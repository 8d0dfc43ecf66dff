#!/usr/bin/env bash
# Build the wheel, install it beside the dependencies in .venv, and run the gate in an empty folder.
# The workflow's other jobs install only what the package declares.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$root/.venv/bin/python" -m build --outdir "$scratch/dist" "$root" >"$scratch/build.log" 2>&1 ||
    { cat "$scratch/build.log"; exit 1; }
"$root/.venv/bin/python" -m venv --without-pip "$scratch/venv"
"$root/.venv/bin/pip" --python "$scratch/venv/bin/python" install --quiet --no-deps "$scratch"/dist/*.whl
# A folder that a .pth file names is not searched for others, so the checkout stays out.
site='import sysconfig; print(sysconfig.get_path("purelib"))'
"$root/.venv/bin/python" -c "$site" >"$("$scratch/venv/bin/python" -c "$site")/dependencies.pth"
mkdir "$scratch/empty"
cd "$scratch/empty"
# The whole gate has run from the checkout. These need both layers and all of the shipped ledger.
"$scratch/venv/bin/fidelity" check --suite delayed-dense --subject dcls --cases 0 --jobs 1
"$scratch/venv/bin/fidelity" compare "$root/ledger/claims/published.npz" >/dev/null
"$scratch/venv/bin/fidelity" report --out "$scratch/site"
test -z "$(ls -A)"
