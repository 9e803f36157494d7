# yaml-language-server: $schema=../../recipe.schema.json
# Strided and grouped convolutions, with GroupNorm and GELU.
data: {format: synthetic, samples: 4096, size: 72, channels: 3, classes: 43}
model:
  layers:
    - conv: {channels: 48, kernel: 5, stride: 2, padding: 2}
    - group_norm: 6
    - gelu
    - conv: {channels: 128, kernel: 4, stride: 2, padding: 1}
    - group_norm: 8
    - gelu
    - repeat:
        times: 2
        layers:
          - residual:
              - conv: {channels: 128, kernel: 3, padding: 1, groups: 4}
              - group_norm: 8
              - gelu
              - conv: {channels: 128, kernel: 1}
    - global_avg_pool
    - flatten
    - linear: 43
batch: {global: 32}
optimizer: {type: adamw}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
