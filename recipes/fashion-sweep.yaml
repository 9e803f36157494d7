# yaml-language-server: $schema=recipe.schema.json
# How far can the batch grow under each rule for scaling the rate?
# `lockstep sweep` runs 42 trials of a small network on Fashion-MNIST, whose data comes as
# fashion-cnn.yaml says.
extends: fashion-cnn.yaml
model:
  layers: [flatten, linear: 256, relu, linear: 10]
batch: {global: 32, micro: 32}
lr: {base: 0.01, base_batch: 32, warmup: 10%}
train:
  duration: 5 epochs # so that every batch size sees the same data
  best_by: accuracy
  log_every: 2%
sweep:
  grid:
    lr.scaling: [none, sqrt, linear]
    batch.global: [32, 64, 128, 256, 512, 1024, 2048]
    seed: [1, 2]
