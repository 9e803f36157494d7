# yaml-language-server: $schema=../../recipe.schema.json
# A stack of 3x3 convolutions with biases, and a dense head.
data: {format: synthetic, samples: 4096, size: 48, channels: 1, classes: 7}
model:
  layers:
    - repeat: {times: 2, layers: [conv: {channels: 40, kernel: 3, padding: 1}, relu]}
    - max_pool: 2
    - repeat: {times: 2, layers: [conv: {channels: 80, kernel: 3, padding: 1}, relu]}
    - max_pool: 2
    - repeat: {times: 2, layers: [conv: {channels: 160, kernel: 3, padding: 1}, relu]}
    - max_pool: 2
    - flatten
    - linear: 300
    - relu
    - dropout: 0.5
    - linear: 7
batch: {global: 64}
optimizer: {type: adamw}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
