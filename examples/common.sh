# Shared by the examples. They need bash, curl, python3 and a running service.
#
#   API       the service's address; http://127.0.0.1:8000/api/v1 when unset
#   API_KEY   a key with the write scope, if the service asks for one
#   OUT       the folder for downloads and charts; a new temporary one when unset
set -euo pipefail

API=${API:-http://127.0.0.1:8000/api/v1}
OUT=${OUT:-$(mktemp -d)}
mkdir -p "$OUT"
# Model names end in this, so that an example can be run again.
RUN=$(date +%H%M%S)-$$

# api PATH [CURL ARGUMENTS...]: print the reply, or stop with the service's error.
api() {
  local path=$1 reply
  shift
  if ! reply=$(curl -sS --fail-with-body ${API_KEY:+-H "Authorization: Bearer $API_KEY"} \
    "$API/$path" "$@"); then
    echo "$path failed: $reply" >&2
    return 1
  fi
  [ -z "$reply" ] || printf '%s\n' "$reply"
}

# pick EXPRESSION: evaluate Python over the JSON reply on standard input, known as `r`.
pick() {
  python3 -S -c '
import json, sys
value = eval(sys.argv[1], {"r": json.load(sys.stdin)})
print(value if isinstance(value, str) else json.dumps(value))' "$1"
}

# show LABEL EXPRESSION: print one labelled result.
show() {
  local value
  value=$(pick "$2") || return
  echo "$1: $value"
}

# finished jobs|sweeps: submit the JSON on standard input, and print the reply once it has ended.
finished() {
  local reply
  reply=$(api "$1?wait=30" --data-binary @-) || return
  while [[ $(pick 'r["status"]' <<<"$reply") =~ queued|running ]]; do
    reply=$(api "$1/$(pick 'r["id"]' <<<"$reply")?wait=30") || return
  done
  if [ "$(pick 'r["status"]' <<<"$reply")" != succeeded ]; then
    echo "It did not succeed: $reply" >&2
    return 1
  fi
  printf '%s\n' "$reply"
}

# save PATH FILE: download into the output folder.
save() {
  api "$1" -o "$OUT/$2"
  echo "Saved $OUT/$2"
}

# upload_fashion_mnist: send the four gzipped IDX files as they are.
upload_fashion_mnist() {
  local folder=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
  if [ ! -d "$folder" ]; then
    echo "Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder." >&2
    return 1
  fi
  api "datasets?name=fashion" -F "x=@$folder/train-images-idx3-ubyte.gz" \
    -F "y=@$folder/train-labels-idx1-ubyte.gz" | show "Training rows" 'r["rows"]'
  api "datasets?name=fashion-test" -F "x=@$folder/t10k-images-idx3-ubyte.gz" \
    -F "y=@$folder/t10k-labels-idx1-ubyte.gz" | show "Test rows" 'r["rows"]'
}
