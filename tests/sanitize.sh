#!/usr/bin/env bash
# Runs the tests that reach every engine under compute-sanitizer: with the tools that are named, or
# with all four. $ONLY narrows the tests, as a pytest -k expression. Needs a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

# One allocation for each array, or XLA's pool would hide accesses that are out of bounds.
export XLA_PYTHON_CLIENT_ALLOCATOR=platform
# XLA's autotuner compares buffers that it has not filled.
export XLA_FLAGS="--xla_gpu_autotune_level=0 ${XLA_FLAGS:-}"

# The other files need packages, such as Jupyter's, that a GPU machine may lack.
mapfile -t files < <(grep -lF mark.sanitize tests/*/test_*.py)

(($#)) || set -- memcheck racecheck synccheck initcheck
for tool in "$@"; do
  only_ours=(--kernel-name regex='_forward$|_backward$|_summarise$|^sum_rows$|^fill$|^measure_reach$|^prepare_mixtures$|^fit_tables$|^sum_powers$|^finish_gradients$')
  flags=$XLA_FLAGS
  # To know what was written, initcheck has to see XLA's kernels too. It takes a copy of a large
  # constant for unwritten, even in plain JAX, and folding makes such constants of a test's ids.
  [[ $tool != initcheck ]] || only_ours=() flags+=" --xla_disable_hlo_passes=constant_folding"
  # XLA probes for features by making calls that fail, so API errors are left out. The sanitizer
  # itself crashes now and then if it follows child processes. synccheck's own count of our
  # barriers overflows its table, as 64 does, and then the launch fails.
  XLA_FLAGS=$flags compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no "${only_ours[@]}" \
    --target-processes application-only --launch-timeout 0 --num-cuda-barriers 1024 \
    "${PYTHON:-python3}" -m pytest -q --exhaustive -m sanitize -k "not xla and (${ONLY:-test})" "${files[@]}"
done
