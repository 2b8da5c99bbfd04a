#!/usr/bin/env bash
# Perceptrons as logic gates, and the boundaries that training draws.
source "$(dirname "$0")/common.sh"

MODEL=perceptron-$RUN
CORNERS='[[0, 0], [0, 1], [1, 0], [1, 1]]'

api models -d @- >/dev/null <<JSON
{"name": "$MODEL", "architecture": {"class_name": "Sequential", "config": {"layers": [
  {"class_name": "Dense", "config": {"units": 1, "input_dim": 2, "activation": "sigmoid"}}]}}}
JSON

# gate NAME WEIGHT BIAS: the class is 1 wherever WEIGHT * (a + b) + BIAS is above zero.
gate() {
  local version
  version=$(api "models/$MODEL/versions" -d "{\"weights\": [[[$2], [$2]], [$3]]}" |
    pick 'r["version"]')
  api "models/$MODEL/predict?version=$version" -d "{\"instances\": $CORNERS}" |
    show "$1" 'r["classes"]'
  save "models/$MODEL/versions/$version/boundary.svg" "$1.svg"
}
gate AND 4 -6
gate OR 4 -2
gate NAND -4 6

# Train the OR gate on AND's labels: its line moves past the two corners that it gets wrong.
api "datasets?name=AND" -d "{\"x\": $CORNERS, \"y\": [0, 0, 0, 1]}" >/dev/null
finished jobs >/dev/null <<JSON
{"model": "$MODEL", "dataset": "AND", "from_version": 2, "epochs": 200, "seed": 1,
 "optimizer": {"class_name": "SGD", "config": {"learning_rate": 0.5}}}
JSON
api "models/$MODEL/predict" -d "{\"instances\": $CORNERS}" | show "OR retrained" 'r["classes"]'
save "models/$MODEL/versions/4/boundary.svg" retrained.svg

# No line separates a disc from the ring around it. A hidden layer bends one until it does.
python3 - <<'PYTHON' | api "datasets?name=rings" -d @- >/dev/null
import json, math, random
random.seed(1)
y = [row % 2 for row in range(300)]
polar = [(random.gauss(0.5 + label, 0.15), random.uniform(0, math.tau)) for label in y]
print(json.dumps({"x": [[r * math.cos(a), r * math.sin(a)] for r, a in polar], "y": y}))
PYTHON

finished jobs <<JSON | show "Accuracy with a hidden layer" 'r["metrics"]["accuracy"]'
{"model": "rings-$RUN", "dataset": "rings", "epochs": 60, "seed": 1, "metrics": ["accuracy"],
 "optimizer": {"class_name": "Adam", "config": {"learning_rate": 0.02}},
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "Dense", "config": {"units": 8, "input_dim": 2, "activation": "tanh"}},
   {"class_name": "Dense", "config": {"units": 1, "activation": "sigmoid"}}]}}}
JSON
save "models/rings-$RUN/versions/1/boundary.svg" rings.svg
