#!/usr/bin/env bash
# Keras's XOR tutorial: define, summarize, train, predict and download a network.
source "$(dirname "$0")/common.sh"

MODEL=xor-$RUN
CORNERS='[[0, 0], [0, 1], [1, 0], [1, 1]]'

api models -d @- <<JSON | show "Parameters" 'r["parameters"]'
{"name": "$MODEL", "architecture": {"class_name": "Sequential", "config": {"layers": [
  {"class_name": "Dense", "config": {"units": 10, "input_dim": 2}},
  {"class_name": "Activation", "config": {"activation": "tanh"}},
  {"class_name": "Dense", "config": {"units": 1}},
  {"class_name": "Activation", "config": {"activation": "sigmoid"}}]}}}
JSON
api "models/$MODEL/summary"

# Biases start at zero, so a zero input reaches the sigmoid as zero.
api "models/$MODEL/versions" -d '{"seed": 1}' >/dev/null
api "models/$MODEL/predict" -d '{"instances": [[0, 0]]}' |
  show "Untrained output at [0, 0]" 'r["predictions"][0][0]'

# train NAME LABELS EPOCHS
train() {
  api "datasets?name=$1" -d "{\"x\": $CORNERS, \"y\": $2}" >/dev/null
  finished jobs <<JSON | show "$1 after $3 epochs" 'r["metrics"]'
{"model": "$MODEL", "dataset": "$1", "epochs": $3, "seed": 1,
 "optimizer": {"class_name": "SGD", "config": {"lr": 0.1}},
 "loss": "binary_crossentropy", "metrics": ["accuracy"]}
JSON
  api "models/$MODEL/predict" -d "{\"instances\": $CORNERS}" | show "$1 classes" 'r["classes"]'
}

# The tutorial's labels are really those of OR, which a straight line separates.
train OR '[0, 1, 1, 1]' 100
# True XOR needs the hidden layer, and about ten times as long.
train XOR '[0, 1, 1, 0]' 1000

save "models/$MODEL/versions/3/architecture.json" xor.json
save "models/$MODEL/versions/3/weights.h5" xor.h5
