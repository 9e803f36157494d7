# yaml-language-server: $schema=../../recipe.schema.json
# ResNet-34 on small photos.
data: {format: synthetic, samples: 4096, size: 96, channels: 3, classes: 37}
model: {type: resnet, depth: 34}
batch: {global: 48}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
