# yaml-language-server: $schema=../../recipe.schema.json
# ResNet-50 at ImageNet's size, with a small batch.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 120}
model: {type: resnet, depth: 50}
batch: {global: 12}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
