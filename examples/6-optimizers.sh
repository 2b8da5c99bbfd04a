#!/usr/bin/env bash
# SGD, momentum, AdaGrad and Adam on one problem, with their curves on one chart.
source "$(dirname "$0")/common.sh"

# Three interleaved spiral arms.
python3 - <<'PYTHON' | api "datasets?name=spirals" -d @- >/dev/null
import json, math, random
random.seed(1)
y = [row % 3 for row in range(900)]
radii = [random.uniform(0.2, 2) for _ in y]
angles = [2 * r + arm * math.tau / 3 + random.gauss(0, 0.15) for r, arm in zip(radii, y)]
print(json.dumps({"x": [[r * math.cos(a), r * math.sin(a)] for r, a in zip(radii, angles)], "y": y}))
PYTHON

SWEEP=$(finished sweeps <<JSON
{"job": {"model": "spirals-$RUN", "dataset": "spirals", "epochs": 60, "seed": 1,
   "metrics": ["accuracy"],
   "architecture": {"class_name": "Sequential", "config": {"layers": [
     {"class_name": "Dense", "config": {"units": 32, "input_dim": 2, "activation": "relu"}},
     {"class_name": "Dense", "config": {"units": 32, "activation": "relu"}},
     {"class_name": "Dense", "config": {"units": 3, "activation": "softmax"}}]}}},
 "grid": {"optimizer": [
   {"class_name": "SGD", "config": {"learning_rate": 0.02}},
   {"class_name": "SGD", "config": {"learning_rate": 0.02, "momentum": 0.9}},
   {"class_name": "Adagrad", "config": {"learning_rate": 0.05}},
   {"class_name": "Adam", "config": {"learning_rate": 0.003}}]}}
JSON
)

show "Best first" '[trial["settings"]["optimizer"] for trial in r["trials"]]' <<<"$SWEEP"
show "Validation losses" '[trial["metrics"]["val_loss"] for trial in r["trials"]]' <<<"$SWEEP"
save "sweeps/$(pick 'r["id"]' <<<"$SWEEP")/curves.svg" optimizers.svg
