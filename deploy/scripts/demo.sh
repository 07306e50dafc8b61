#!/usr/bin/env bash
# What `make demo` runs. Its stack has a home and a port of its own, so that it leaves yours alone.
set -euo pipefail
deploy=$(dirname "$0")/..
export WAYSTATE_HOME=${WAYSTATE_HOME:-.waystate}/demo
unset WAYSTATE_SERVER

task=()
if ! "$deploy/scripts/get-program.sh" java >/dev/null 2>&1; then
  echo "the demo's game needs Java, which could not be had, so a built-in world is played instead"
  task=(--env objects:S1 --set horizon=12)
fi

if "$deploy/scripts/get-program.sh" nats-server >/dev/null 2>&1; then
  trap 'waystate down' EXIT
  WAYSTATE_SERVER=$(waystate up --port 0)
  export WAYSTATE_SERVER
  waystate status
else
  echo "no nats-server could be had, so the operators run embedded, in one process"
fi

echo
result=$(waystate run "$deploy/examples/demo.yaml" ${task[@]+"${task[@]}"} --json)
# The episode with most to show: won, and with the most certified states.
episode=$(python -c '
import json, sys
print(max(json.load(sys.stdin)["episodes"], key=lambda e: (e["success"], e["certified"]))["id"])
' <<<"$result")
echo
waystate show "$episode"
echo
