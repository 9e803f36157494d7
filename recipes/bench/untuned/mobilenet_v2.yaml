# yaml-language-server: $schema=../../recipe.schema.json
# A wide MobileNetV2 on small photos.
data: {format: synthetic, samples: 4096, size: 128, channels: 3, classes: 200}
model: {type: mobilenet_v2, width: 1.4}
batch: {global: 24}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
