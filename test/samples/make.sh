#!/usr/bin/env bash
# Made plan.json and model.kerf from config.json and cluster.json:
#
#   ./dev exec test/samples/make.sh
#
# They stand for files that users have kept. If test_samples.py fails on them, a format has
# changed: give it a new version, and make them again.

set -euo pipefail
cd "$(dirname "$0")"
kerf plan config.json --cluster cluster.json --batch 4 --seq 8 --top 1 \
  --layout dp=2,pp=2,micro=1,zero=1 -o plan.json
# For any x86-64 processor.
kerf compile config.json --cpu x86-64 --plan plan.json -o model.kerf
