# yaml-language-server: $schema=../recipe.schema.json
# image.yaml at a size that the CUDA simulator runs in a moment.
extends: image.yaml
data: {size: 4}
model:
  layers:
    - conv: {channels: 8, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 8, kernel: 2}
    - flatten
    - dropout: {rate: 0.25}
    - linear: {features: 10}
batch: {global: 6, micro: 2}
train: {duration: 4 steps, checkpoint_every: 2 steps}
