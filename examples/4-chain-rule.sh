#!/usr/bin/env bash
# The chain rule on a graph: f = (x + y) * z, written as a network.
source "$(dirname "$0")/common.sh"

MODEL=chain-rule-$RUN

api models -d @- >/dev/null <<JSON
{"name": "$MODEL", "architecture": {"class_name": "Functional", "config": {
  "layers": [
    {"class_name": "InputLayer", "name": "xyz", "inbound_nodes": [],
     "config": {"name": "xyz", "batch_shape": [null, 3]}},
    {"class_name": "Dense", "name": "sum", "inbound_nodes": [[["xyz", 0, 0, {}]]],
     "config": {"name": "sum", "units": 1, "use_bias": false, "trainable": false}},
    {"class_name": "Dense", "name": "z", "inbound_nodes": [[["xyz", 0, 0, {}]]],
     "config": {"name": "z", "units": 1, "use_bias": false, "trainable": false}},
    {"class_name": "Multiply", "name": "f",
     "inbound_nodes": [[["sum", 0, 0, {}], ["z", 0, 0, {}]]], "config": {"name": "f"}}],
  "input_layers": [["xyz", 0, 0]], "output_layers": [["f", 0, 0]]}}}
JSON

# One branch adds the first two inputs, and the other passes the third.
api "models/$MODEL/versions" -d '{"weights": [[[1], [1], [0]], [[0], [0], [1]]]}' >/dev/null

# With no loss, the trace differentiates the output itself.
TRACE=$(api "models/$MODEL/trace" -d '{"x": [[-2, 5, -4]]}')

show "f" 'r["layers"][-1]["output"][0][0]' <<<"$TRACE"
show "Gradient at each branch" \
  '{layer["name"]: layer["output_gradient"][0][0] for layer in r["layers"][-3:-1]}' <<<"$TRACE"
show "Gradient at x, y and z" 'r["input_gradient"][0]' <<<"$TRACE"
save "models/$MODEL/versions/1/network.svg" chain-rule.svg
