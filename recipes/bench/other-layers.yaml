# yaml-language-server: $schema=../recipe.schema.json
# A layer list that no kernel was tuned on: wide filters, a stride, GroupNorm and SiLU.
data: {format: synthetic, samples: 4096, size: 40, channels: 3, classes: 20}
model:
  layers:
    - conv: {channels: 24, kernel: 5, padding: 2, bias: false}
    - batch_norm
    - relu
    - max_pool: 2
    - conv: {channels: 48, kernel: 5, padding: 2}
    - silu
    - conv: {channels: 96, kernel: 3, stride: 2, padding: 1, bias: false}
    - group_norm: 8
    - relu
    - conv: {channels: 96, kernel: 3, padding: 1}
    - relu
    - global_avg_pool
    - flatten
    - linear: 20
batch: {global: 64, micro: 16}
optimizer: {type: adamw}
lr: {base: 1e-3}
train: {duration: 100 steps, checkpoint_every: never}
