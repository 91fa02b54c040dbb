#!/usr/bin/env bash
# Runs the tests that reach every engine under each compute-sanitizer tool. Needs a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

# One allocation for each array, or XLA's pool would hide accesses that are out of bounds.
export XLA_PYTHON_CLIENT_ALLOCATOR=platform
# XLA probes for features by making calls that fail, so API errors are left out.
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
ours=(--kernel-name regex='_forward$|_backward$|^sum_rows$')
tests=("${PYTHON:-python3}" -m pytest -q -n "${WORKERS:-3}" -p no:cacheprovider -m sanitize -k 'not xla')

check() { "${sanitizer[@]}" --tool "$@" "${tests[@]}" 2>&1 | sed -u "s/^/$1: /"; }

jobs=()
for tool in memcheck racecheck synccheck; do
  check "$tool" "${ours[@]}" & jobs+=($!)
done
# This one has to see every kernel, to know what was written.
check initcheck & jobs+=($!)

status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
exit "$status"
