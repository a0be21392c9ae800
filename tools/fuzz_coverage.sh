#!/usr/bin/env bash
# Prints llvm-cov's table of the lines that one run of a fuzz target reached in its parser. PROFILE
# is the file that LLVM_PROFILE_FILE named in that run.
set -euo pipefail
target=${1:?usage: fuzz_coverage.sh TARGET PROFILE}
profile=${2:?usage: fuzz_coverage.sh TARGET PROFILE}
root=$(dirname "$(readlink -f "$0")")/..

read -r -a sources < <(sed -n "s/^${target##*/fuzz_} //p" "$root/tests/fuzz/parsers.txt")
llvm-profdata-19 merge -o "$profile.merged" "$profile"
llvm-cov-19 report -instr-profile "$profile.merged" -show-region-summary=false \
  -show-branch-summary=false "$target" "${sources[@]/#/$root/src/}"
