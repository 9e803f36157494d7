task: classification
seed: 0
data:
  format: npy
  train:
    images: /tmp/project/x.npy
    labels: /tmp/project/y.npy
  valid: 20%
  split_seed: 0
  shuffle: true
  augment: []
  normalize:
    mean: 0
    std: 1
  workers: auto
model:
  type: layers
  layers:
  - linear: {features: 2, bias: true}
  norm: batch
  drop_path: 0
  recompute: false
loss:
  type: cross_entropy
  label_smoothing: 0
batch:
  global: 8
  micro: 8
  norm_group: 8
optimizer:
  type: adamw
  weight_decay: 0
  decay_all: false
  betas: [0.9, 0.999]
  eps: 1.0e-8
lr:
  base: 0.1
  scaling: none
  warmup: 0 steps
  schedule: constant
  final_fraction: 0
  factor: 0.1
train:
  duration: 4 steps
  precision: fp32
  clip_norm: "off"
  eval_every: 1 epoch
  checkpoint_every: 1 epoch
  checkpoint_minutes: 10
  keep_checkpoints: 2
  log_every: 10 steps
  best_by: loss
parallel:
  backend: cpu
  mode: threads
  devices: 1
  threads: 1
  streams: auto
  transport: auto
  timeout: 600
