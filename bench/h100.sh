#!/usr/bin/env bash
# The figures of docs/performance.md. FOLDER is one that tests/test_full_size.py has filled.
#   bench/h100.sh FOLDER
set -euo pipefail
dense=$1/dense
fp8=$1/fp8
bench() { echo "bench $*" && linocut bench --device cuda --json "$@"; }

for scheme in none fp8 int8; do bench --synthetic z-image-turbo --scheme $scheme; done
for size in "512 512" "832 1216" "1360 768" "1536 1536" "2048 2048"; do
  read -r width height <<<"$size"
  bench -m "$fp8" -W "$width" -H "$height" --runs 3
done
bench -m "$fp8" --prompt-tokens 400 --runs 3
linocut bench --device cuda -m "$fp8" --profile

TIMEFORMAT='process start to PNG: %R s'
for _ in 1 2 3; do
  time linocut generate --device cuda -m "$fp8" -p "a red fox in the snow" -o "$1/fox.png"
done
time linocut generate --device cuda -m "$dense" --quantize fp8 -p "a red fox in the snow" -o "$1/fox.png"
