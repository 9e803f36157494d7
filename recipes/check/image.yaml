# yaml-language-server: $schema=../recipe.schema.json
# The image model of scripts/gpu-check: dense and depthwise convolutions, BatchNorm and dropout.
seed: 1
data:
  format: synthetic
  samples: 2048
  size: 32
  channels: 3
  classes: 10
  augment: [random_flip]
model:
  layers:
    - conv: {channels: 64, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 64, kernel: 3, padding: 1, groups: 64, bias: false}
    - batch_norm
    - relu
    - conv: {channels: 128, kernel: 3, padding: 1, stride: 2}
    - relu
    - flatten
    - dropout: {rate: 0.25}
    - linear: {features: 256}
    - relu
    - linear: {features: 10}
batch: {global: 96, micro: 32}
optimizer: {type: sgd, momentum: 0.9, weight_decay: 5e-4}
lr: {base: 0.01}
train: {duration: 20 steps, checkpoint_every: 10 steps}
