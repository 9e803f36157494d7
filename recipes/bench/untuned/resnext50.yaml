# yaml-language-server: $schema=../../recipe.schema.json
# ResNeXt-50 32x4d, whose groups have 4 to 32 channels.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 102}
model: {type: resnet, depth: 50, cardinality: 32, base_width: 4}
batch: {global: 8}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
