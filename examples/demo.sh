#!/usr/bin/env bash
# Plans, compiles and trains a small Llama on two CPU ranks. It needs no download,
# and leaves its files in demo/ in the current folder.
set -euo pipefail
mkdir -p demo
cd demo

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# The model has 256 tokens, so a text's bytes will do.
python - <<'PYTHON'
import numpy
from safetensors.numpy import save_file

text = b"A kerf is the slot that a saw leaves: the material that a cut costs. "
tokens = numpy.resize(numpy.frombuffer(text, numpy.uint8), (32, 64))
save_file({"input_ids": tokens.astype(numpy.int64)}, "batch.safetensors")
PYTHON

show kerf plan tiny-llama --cluster cpu:2 --batch 8 --seq 64 -o plan.json
show kerf compile tiny-llama --plan plan.json -o tiny.kerf
show kerf run tiny.kerf --inputs batch.safetensors --steps 20 --save trained
printf '\nThe trained model is in %s/trained; transformers can load it.\n' "$PWD"
