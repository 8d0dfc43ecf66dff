#!/usr/bin/env bash
# Print the floor of each dependency as a pip constraint.
set -euo pipefail
sed -n '/^dependencies = \[/,/^]/s/^ *"\([A-Za-z0-9_-]*\)>=\([0-9.]*\).*/\1==\2/p' "$(dirname "$0")/../pyproject.toml"
