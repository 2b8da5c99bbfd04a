#!/usr/bin/env bash
# Three calls from a table to a prediction.
source "$(dirname "$0")/common.sh"

TABLE=$(dirname "$0")/fruit.csv

api "datasets?name=fruit" --data-binary "@$TABLE" |
  show "Columns" '{column["name"]: column["type"] for column in r["columns"]}'

api "jobs?wait=60" -d '{"model": "fruit", "dataset": "fruit", "target": "fruit"}' |
  show "Held-out accuracy" 'r["metrics"]["val_accuracy"]'

api "models/fruit/predict" -d '{"instances": [
  {"weight_g": 105, "width_cm": 5.4, "height_cm": 7.9, "colour": "yellow"},
  {"weight_g": 175, "width_cm": 7.7, "height_cm": 7.0, "colour": "red"}]}' |
  show "Predicted" 'r["classes"]'
