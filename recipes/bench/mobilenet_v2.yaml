# yaml-language-server: $schema=../recipe.schema.json
# The `mobilenet_v2` benchmark, on synthetic images of ImageNet's size.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 1000}
model: {type: mobilenet_v2}
batch: {global: 32}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 0.01}
train: {duration: 20 steps, checkpoint_every: never}
