#!/bin/bash
# Runs each check, then reports the outcomes in the form that the pytest parser reads.
summary=()
for name in copies_what_changed refuses_a_missing_source; do
  if timeout 15 python3 -I "$TEST_DIR/check.py" "$name"; then status=PASSED; else status=FAILED; fi
  summary+=("$status check.py::$name")
done
printf '%s\n' "" "===== short test summary info =====" "${summary[@]}"
