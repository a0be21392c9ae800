#!/usr/bin/env bash
# The main job on this host's loopback: ask for an unused group, share it, send to it, and let it go.
set -euo pipefail
verbcast=${1:?usage: demo.sh PATH-TO-VERBCAST}
export VERBCAST_INTERFACE=local
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -rf "$work"' EXIT
mkfifo "$work/input"

# Prints the group of the `joined` event in a file, once it is there.
joined_group() {
  for _ in $(seq 200); do
    sed -n 's/.*"joined","group":"\([^"]*\)".*/\1/p' "$1" | grep . && return
    sleep 0.05
  done
  echo "no group was joined" >&2
  return 1
}

claim_again() { "$verbcast" send any --range "$group/32" </dev/null 2>&1; }

touch "$work"/{sender,1,2,3}
"$verbcast" send any --json --timeout 30 <"$work/input" >"$work/sender" &
exec 3>"$work/input"
group=$(joined_group "$work/sender")
echo "A sender asked for an unused group, and got $group."

for peer in 1 2 3; do
  "$verbcast" recv "$group" --json --count 1 --timeout 30 >"$work/$peer" 3>&- &
  joined_group "$work/$peer" >/dev/null
done
if [[ $(claim_again) != *"is full"* ]]; then exit 1; fi
echo "Three peers joined it. A stranger who then asked for that same address was refused."

echo "The sender sends one datagram, and each peer gets it:"
echo "hello, everyone" >&3
exec 3>&-
wait
for peer in 1 2 3; do grep '"message"' "$work/$peer"; done

claim_again >/dev/null
echo "All have left, and $group is free again."
