#!/bin/bash
[ "$(tr -d "[:space:]" < /app/errors.txt)" = 3 ]
echo $((! $?)) > /logs/verifier/reward.txt
