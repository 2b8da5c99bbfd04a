#!/usr/bin/env bash
# A 256-128-100 softmax classifier on Fashion-MNIST, from its gzipped IDX files.
source "$(dirname "$0")/common.sh"

MODEL=fashion-$RUN
upload_fashion_mnist

# The images stay bytes until the Rescaling layer. The rate decays over 15 epochs of 469 steps.
finished jobs <<JSON | show "Training" 'r["metrics"]'
{"model": "$MODEL", "dataset": "fashion", "epochs": 15, "batch_size": 128, "seed": 1,
 "loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"],
 "optimizer": {"class_name": "Adam", "config": {"learning_rate": {
   "class_name": "CosineDecay", "config": {"initial_learning_rate": 0.001, "decay_steps": 7035}}}},
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "Rescaling", "config": {"scale": 0.00392156862745098, "input_shape": [28, 28]}},
   {"class_name": "Flatten", "config": {}},
   {"class_name": "Dense", "config": {"units": 256, "activation": "relu"}},
   {"class_name": "Dense", "config": {"units": 128, "activation": "relu"}},
   {"class_name": "Dense", "config": {"units": 100, "activation": "relu"}},
   {"class_name": "Dense", "config": {"units": 10, "activation": "softmax"}}]}}}
JSON

api "models/$MODEL/evaluate" -d '{"dataset": "fashion-test"}' |
  show "Test accuracy" 'r["metrics"]["accuracy"]'

# Central differences in float64 confirm backpropagation's gradients, here on a made-up image.
python3 - <<'PYTHON' | api "models/$MODEL/trace" -d @- |
import json
image = [[(9 * row + 5 * column) % 256 for column in range(28)] for row in range(28)]
print(json.dumps({"x": [image], "y": [3]}))
PYTHON
  show "Error against central differences" 'r["gradient_check"]["max_relative_error"]'
