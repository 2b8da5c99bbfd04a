#!/usr/bin/env bash
# XOR with a deep sigmoid network, and the single unit that cannot learn it.
source "$(dirname "$0")/common.sh"

api "datasets?name=XOR" -d '{"x": [[0, 0], [0, 1], [1, 0], [1, 1]], "y": [0, 1, 1, 0]}' >/dev/null

HIDDEN='{"class_name": "Dense", "config": {"units": 10, "activation": "sigmoid"}}'
OUTPUT='{"class_name": "Dense", "config": {"units": 1, "activation": "sigmoid"}}'

# train NAME LAYERS: the four rows are one batch, so an epoch is one step.
train() {
  finished jobs <<JSON | show "Accuracy of $1" 'r["metrics"]["accuracy"]'
{"model": "$1-$RUN", "dataset": "XOR", "epochs": 4001, "batch_size": 4, "seed": 777,
 "optimizer": {"class_name": "Adam", "config": {"learning_rate": 0.1}},
 "loss": "binary_crossentropy", "metrics": ["accuracy"],
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "InputLayer", "config": {"batch_shape": [null, 2]}}, $2]}}}
JSON
}

train deep-xor "$HIDDEN, $HIDDEN, $HIDDEN, $OUTPUT"
train one-unit "$OUTPUT"
save "models/deep-xor-$RUN/versions/1/boundary.svg" deep-xor.svg
