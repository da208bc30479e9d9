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
printf 'A kerf is the slot that a saw leaves: the material that a cut costs. %.0s' {1..30} >text.txt

show kerf plan tiny-llama --cluster cpu:2 --batch 8 --seq 64 -o plan.json
show kerf compile tiny-llama --plan plan.json -o tiny.kerf
show kerf run tiny.kerf --data text.txt --data-type uint8 --steps 20 --save trained
printf '\nThe trained model is in %s/trained; transformers can load it.\n' "$PWD"
