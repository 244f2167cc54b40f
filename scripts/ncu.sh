#!/usr/bin/env bash
# Profiles a stage beside cuBLAS with Nsight Compute: scripts/ncu.sh 05 [--size 8192] [--out DIR]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
[ -n "${PYTHON:-}" ] || [ -x "$python" ] || python=python3
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m harness profile stage "$@"
