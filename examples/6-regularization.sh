#!/usr/bin/env bash
# Dropout and weight decay narrow the gap between training and validation.
source "$(dirname "$0")/common.sh"

# Few rows, many inputs and noisy labels: easy to memorize.
python3 - <<'PYTHON' | api "datasets?name=noisy" -d @- >/dev/null
import json, random
random.seed(1)
x = [[round(random.gauss(0, 1), 3) for _ in range(30)] for _ in range(500)]
print(json.dumps({"x": x, "y": [int(sum(row[:3]) + random.gauss(0, 1.2) > 0) for row in x]}))
PYTHON

# train NAME DROPOUT_RATE L2_PENALTY
train() {
  local job dropout='{"class_name": "Dropout", "config": {"rate": '$2'}}'
  local dense='{"class_name": "Dense", "config": {"units": 32, "activation": "relu",
    "kernel_regularizer": {"class_name": "L2", "config": {"l2": '$3'}}}}'
  job=$(finished jobs <<JSON
{"model": "$1-$RUN", "dataset": "noisy", "epochs": 80, "validation_split": 0.4, "seed": 1,
 "metrics": ["accuracy"],
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "InputLayer", "config": {"batch_shape": [null, 30]}},
   $dense, $dropout, $dense, $dropout,
   {"class_name": "Dense", "config": {"units": 1, "activation": "sigmoid"}}]}}}
JSON
  )
  show "$1 gap" 'r["metrics"]["val_loss"] - r["metrics"]["loss"]' <<<"$job"
  job=$(pick 'r["id"]' <<<"$job")
  api "jobs/$job/diagnostics" | show "$1 findings" '[finding["code"] for finding in r["findings"]]'
  save "jobs/$job/history.svg" "$1.svg"
}

train plain 0 0
train dropout 0.6 0
train weight-decay 0 0.05
