seed: 1
data:
  format: synthetic
  valid: 20%
  samples: 60
  size: 6
  channels: 1
  classes: 3
  split_seed: 0
  shuffle: true
  augment: [random_flip]
  normalize:
    mean: 0
    std: 1
  workers: auto
model:
  type: layers
  layers:
  - conv: {channels: 4, kernel: 3, stride: 1, padding: 0, groups: 1, bias: false}
  - batch_norm: {eps: 1.0e-5, momentum: 0.1}
  - relu
  - flatten
  - dropout: {rate: 0.25}
  - linear: {features: 3, bias: true}
loss:
  type: cross_entropy
  label_smoothing: 0
batch:
  global: 12
  micro: 4
  norm_group: 4
optimizer:
  type: adamw
  weight_decay: 0.01
  decay_all: false
  betas: [0.9, 0.999]
  eps: 1.0e-8
lr:
  base: 0.01
  scaling: none
  warmup: 2 steps
  schedule: constant
  final_fraction: 0
  factor: 0.1
train:
  duration: 16 steps
  precision: fp32
  clip_norm: "off"
  eval_every: 1 epoch
  checkpoint_every: 1 epoch
  checkpoint_minutes: 10
  keep_checkpoints: 2
  log_every: 1 step
  best_by: loss
parallel:
  backend: auto
  mode: threads
  devices: 1
  transport: auto
  timeout: 600
