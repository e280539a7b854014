#!/usr/bin/env bash
# The figures of docs/performance.md. FOLDER is one that tests/test_full_size.py has filled.
#   bench/h100.sh FOLDER
set -euo pipefail
cd "$1"
TIMEFORMAT='  from process start: %R s'
run() { echo "linocut $*" && time linocut "$@" --device "${device:-cuda}" --json 2>/dev/null; }

run bench -m fp8
for _ in 1 2 3; do run generate -m fp8 -p "a red fox in the snow" -o fox.png; done
run generate -m dense --quantize fp8 -p "a red fox in the snow" -o fox.png
run bench --synthetic z-image-turbo --runs 3
run bench --synthetic z-image-turbo --scheme int8
run bench --synthetic z-image-turbo --scheme fp8-weight-only --runs 3
run bench -m dense --scheme nvfp4

run quantize -m dense -o other --force --scheme auto --text-encoder-scheme int8
for _ in 1 2 3; do run generate -m other -p "a red fox in the snow" -o fox.png; done
for bits in 16 8; do
  run bench -m other --attention $bits --profile
  run bench -m other --attention $bits -W 512 -H 512
  run bench -m other --attention $bits -W 2048 -H 2048 --runs 1
done
run bench -m other -W 832 -H 1216 --runs 3 --profile
run bench -m other -W 1360 -H 768 --runs 3 --profile
run bench -m other -W 1536 -H 1536 --runs 1 --profile
run bench -m other --prompt-tokens 400 --runs 3 --profile

for family in qwen-image-2.1 moss-image mage-flow-turbo; do
  for bits in 16 8; do
    run bench --synthetic $family --scheme int8 --text-encoder-scheme int8 -W 1024 -H 1024 --attention $bits --runs 2
  done
done
run bench --synthetic qwen-image-2.1 --scheme int8 --text-encoder-scheme int8 --attention 8 -W 2048 -H 2048 --runs 1

for limit in 8G 4G; do
  run bench -m other --vram-limit $limit
  run bench -m fp8 --vram-limit $limit
done
run bench -m other --vram-limit 1.7G --runs 1
for family in qwen-image-2.1 moss-image; do
  run bench --synthetic $family --scheme int8 --text-encoder-scheme int8 -W 1024 -H 1024 --vram-limit 12G --runs 1
done

for model in other fp8 dense; do device=cuda-portable run bench -m $model --runs 1 --profile; done

# The same tensors with and without checksums.
rm -r other
run quantize -m dense -o other --scheme none
for _ in 1 2 3 4 5; do
  for model in dense other; do run generate -m $model -p fox -W 16 -H 16 --steps 1 -o fox.png; done
done
rm -r other
