# yaml-language-server: $schema=../../recipe.schema.json
# MNASNet, whose windows are 3x3 and 5x5.
data: {format: synthetic, samples: 4096, size: 192, channels: 3, classes: 102}
model: {type: mnasnet}
batch: {global: 20}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
