#!/usr/bin/env bash
# Runs each BUILD/bin/fuzz_NAME. Its corpus grows in BUILD/corpus/NAME, and an input that breaks it
# goes into BUILD/crashes/NAME, and its coverage into BUILD/NAME.profile.
set -euo pipefail
build=${1:?usage: fuzz.sh BUILD SECONDS}
seconds=${2:?usage: fuzz.sh BUILD SECONDS}

status=0
for target in "$build"/bin/fuzz_*; do
  [[ -x $target ]] || { echo "there is no fuzz target in $build/bin" >&2 && exit 1; }
  name=${target##*/fuzz_}
  log=$build/$name.log
  export LLVM_PROFILE_FILE=$build/$name.profile
  mkdir -p "$build/corpus/$name" "$build/crashes/$name"
  # The sanitizers cannot cope with as much address randomisation as new kernels use. No packet
  # may make a member hang, or allocate without bound.
  if setarch -R "$target" -max_total_time="$seconds" -timeout=60 -malloc_limit_mb=16 -print_funcs=0 \
    -artifact_prefix="$build/crashes/$name/" "$build/corpus/$name" >"$log" 2>&1; then
    echo "$name: $(tail -n 1 "$log")"
    continue
  fi
  status=1
  input=$(sed -n 's/.*Test unit written to //p' "$log" | tail -n 1)
  {
    tail -n 60 "$log" | cat -v
    echo "$name: FAILED; the whole output is in $log"
    [[ -z $input ]] || printf 'To repeat it: %q %q\n' "$target" "$input"
  } >&2
done
exit $status
