#!/usr/bin/env bash
# A small convolutional network on Fashion-MNIST.
source "$(dirname "$0")/common.sh"

MODEL=convnet-$RUN
upload_fashion_mnist

finished jobs <<JSON | show "Training" 'r["metrics"]'
{"model": "$MODEL", "dataset": "fashion", "epochs": 4, "batch_size": 128, "seed": 1,
 "loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"],
 "optimizer": {"class_name": "Adam", "config": {"learning_rate": {
   "class_name": "CosineDecay", "config": {"initial_learning_rate": 0.005, "decay_steps": 1876}}}},
 "architecture": {"class_name": "Sequential", "config": {"layers": [
   {"class_name": "Rescaling", "config": {"scale": 0.00392156862745098, "input_shape": [28, 28]}},
   {"class_name": "Reshape", "config": {"target_shape": [28, 28, 1]}},
   {"class_name": "Conv2D", "config": {"filters": 32, "kernel_size": 3, "activation": "relu"}},
   {"class_name": "MaxPooling2D", "config": {"pool_size": 2}},
   {"class_name": "Conv2D", "config": {"filters": 64, "kernel_size": 3, "activation": "relu"}},
   {"class_name": "MaxPooling2D", "config": {"pool_size": 2}},
   {"class_name": "Flatten", "config": {}},
   {"class_name": "Dropout", "config": {"rate": 0.5}},
   {"class_name": "Dense", "config": {"units": 10, "activation": "softmax"}}]}}}
JSON

api "models/$MODEL/evaluate" -d '{"dataset": "fashion-test"}' |
  show "Test accuracy" 'r["metrics"]["accuracy"]'
