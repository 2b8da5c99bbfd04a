#!/usr/bin/env bash
# One step of backpropagation through a 2-2-2 network, with every number on the way.
source "$(dirname "$0")/common.sh"

MODEL=one-step-$RUN

api models -d @- >/dev/null <<JSON
{"name": "$MODEL", "architecture": {"class_name": "Sequential", "config": {"layers": [
  {"class_name": "Dense",
   "config": {"name": "hidden", "units": 2, "input_dim": 2, "activation": "sigmoid"}},
  {"class_name": "Dense", "config": {"name": "output", "units": 2, "activation": "sigmoid"}}]}}}
JSON

# A kernel has one row for each input and one column for each unit.
api "models/$MODEL/versions" -d '{"weights": [
  [[0.15, 0.25], [0.20, 0.30]], [0.35, 0.35],
  [[0.40, 0.50], [0.45, 0.55]], [0.60, 0.60]]}' >/dev/null

TRACE=$(api "models/$MODEL/trace" -d '{
  "x": [[0.05, 0.10]], "y": [[0.01, 0.99]], "loss": "mse",
  "optimizer": {"class_name": "SGD", "config": {"learning_rate": 0.5}}}')

show "Hidden pre-activation" 'r["layers"][-2]["pre_activation"][0]' <<<"$TRACE"
show "Hidden output" 'r["layers"][-2]["output"][0]' <<<"$TRACE"
show "Output" 'r["layers"][-1]["output"][0]' <<<"$TRACE"
show "Loss" 'r["loss"]' <<<"$TRACE"
show "Gradient at the output" 'r["layers"][-1]["output_gradient"][0]' <<<"$TRACE"
show "Gradient at the hidden output" 'r["layers"][-2]["output_gradient"][0]' <<<"$TRACE"
show "New hidden kernel" 'r["updated_weights"][0]' <<<"$TRACE"
show "New hidden bias" 'r["updated_weights"][1]' <<<"$TRACE"
show "New output kernel" 'r["updated_weights"][2]' <<<"$TRACE"
show "New output bias" 'r["updated_weights"][3]' <<<"$TRACE"
show "Loss after the step" 'r["loss_after"]' <<<"$TRACE"
show "Error against central differences" 'r["gradient_check"]["max_relative_error"]' <<<"$TRACE"
