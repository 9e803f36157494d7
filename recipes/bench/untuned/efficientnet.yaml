# yaml-language-server: $schema=../../recipe.schema.json
# EfficientNet-B0, with SiLU and squeeze-and-excitation.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 102}
model: {type: efficientnet}
batch: {global: 12}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
