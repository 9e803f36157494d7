# yaml-language-server: $schema=../recipe.schema.json
# The `resnet50` benchmark on one GPU, on synthetic images of ImageNet's size.
data: {format: synthetic, samples: 65536, size: 224, channels: 3, classes: 1000}
model: {type: resnet, depth: 50}
batch: {global: 256, micro: 256}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 0.01}
train: {duration: 60 steps, precision: bf16, checkpoint_every: never}
parallel: {devices: 1}
