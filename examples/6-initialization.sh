#!/usr/bin/env bash
# How the initial weights shape the outputs of five layers, and what rescues a bad start.
source "$(dirname "$0")/common.sh"

python3 - <<'PYTHON' | api "datasets?name=noise" -d @- >/dev/null
import json, random
random.seed(1)
x = [[round(random.gauss(0, 1), 3) for _ in range(100)] for _ in range(1000)]
print(json.dumps({"x": x, "y": [int(sum(row[:10]) > 0) for row in x]}))
PYTHON

# train NAME ACTIVATION INITIALIZER [LAYER BEFORE EACH ACTIVATION]
train() {
  local layers="" number job id
  for number in 1 2 3 4 5; do
    layers+='{"class_name": "Dense", "config": {"units": 100, "kernel_initializer": '$3'}},'
    layers+=${4:+$4,}
    layers+='{"class_name": "Activation",
              "config": {"name": "hidden_'$number'", "activation": "'$2'"}},'
  done
  job=$(finished jobs <<JSON
{"model": "$1-$RUN", "dataset": "noise", "epochs": 15, "seed": 1, "metrics": ["accuracy"],
 "optimizer": $OPTIMIZER,
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "InputLayer", "config": {"batch_shape": [null, 100]}}, $layers
   {"class_name": "Dense", "config": {"units": 1, "activation": "sigmoid"}}]}}}
JSON
  )
  id=$(pick 'r["id"]' <<<"$job")
  show "$1 accuracy" 'r["metrics"]["accuracy"]' <<<"$job"
  api "jobs/$id/diagnostics" >"$OUT/$1.json"
  # The first snapshot is taken before any step.
  show "$1 fifth layer at the start" 'next(layer["histogram"]
    for layer in r["snapshots"][0]["layers"] if layer["name"] == "hidden_5")' <"$OUT/$1.json"
  show "$1 findings" '[finding["code"] for finding in r["findings"]]' <"$OUT/$1.json"
  save "jobs/$id/histograms.svg" "$1.svg"
}

OPTIMIZER='{"class_name": "SGD", "config": {"learning_rate": 0.02}}'
WIDE='{"class_name": "RandomNormal", "config": {"stddev": 1}}'
NARROW='{"class_name": "RandomNormal", "config": {"stddev": 0.01}}'

# The outputs pile up at 0 and 1, where the sigmoid is flat.
train wide sigmoid "$WIDE"
# They pile up at 0.5, and all units are alike.
train narrow sigmoid "$NARROW"
# Batch normalization rescues that very start.
train rescued sigmoid "$NARROW" '{"class_name": "BatchNormalization", "config": {}}'
# Xavier's scale spreads them out. Five sigmoids still thin the gradient, which Adam makes up for.
OPTIMIZER='"adam"' train xavier sigmoid '"glorot_normal"'
# He's scale does the same for ReLU.
train he relu '"he_normal"'
