#!/usr/bin/env bash
# Build the wheel, install it with only what it declares, and run the gate in an empty folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$root/.venv/bin/python" -m build --outdir "$scratch/dist" "$root" >"$scratch/build.log" 2>&1 ||
    { cat "$scratch/build.log"; exit 1; }
"$root/.venv/bin/python" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --no-compile --constraint "$root/ci/constraints.txt" "$scratch"/dist/*.whl
mkdir "$scratch/empty"
cd "$scratch/empty"
# The whole gate has run from the checkout. These need both layers and all of the shipped ledger.
"$scratch/venv/bin/fidelity" check --suite delayed-dense --subject dcls --cases 0 --jobs 1
"$scratch/venv/bin/fidelity" compare "$root/ledger/claims/published.npz" >/dev/null
"$scratch/venv/bin/fidelity" report --out "$scratch/site"
test -z "$(ls -A)"
