#!/bin/bash
set -euo pipefail
rm ./*.tmp
