#!/bin/bash
# The last line counts, not the exit status, so that an early exit(0) does not pass.
reward=0
[[ $(timeout 30 python3 -I /tests/check.py) == *"all checks passed" ]] && reward=1
echo "$reward" > /logs/verifier/reward.txt
