# yaml-language-server: $schema=../../recipe.schema.json
# ConvNeXt-T: 7x7 depthwise windows, then mostly matmuls.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 102}
model: {type: convnext}
batch: {global: 8}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
