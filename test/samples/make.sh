#!/usr/bin/env bash
# Made plan.json, model.kerf, tokens.npy and checkpoint/ from config.json and cluster.json:
#
#   ./dev exec test/samples/make.sh
#
# They stand for files that users have kept, so after a release they are not made again. If
# test_samples.py fails on them, a format has changed: give it a new version, go on reading this
# one, and store samples of the new one beside these.

set -euo pipefail
cd "$(dirname "$0")"
kerf plan config.json --cluster cluster.json --batch 4 --seq 8 --top 1 \
  --layout dp=2,pp=2,micro=1,zero=1 -o plan.json
# For any x86-64 processor.
kerf compile config.json --cpu x86-64 --plan plan.json -o model.kerf
python -c 'import numpy as np; np.save("tokens.npy", np.arange(83, dtype=np.uint16) ** 2 % 11)'
rm -rf checkpoint
kerf run model.kerf --data tokens.npy --steps 2 --save checkpoint \
  --seed 1 --lr 0.01 --warmup 2 --schedule cosine --decay-steps 8 --clip 1
