# yaml-language-server: $schema=../recipe.schema.json
# The `resnet18` benchmark: the CIFAR form of the model, on synthetic images.
data: {format: synthetic, samples: 4096, size: 32, channels: 3, classes: 10}
model: {type: resnet, depth: 18, stem: small}
batch: {global: 64}
optimizer: {type: sgd, momentum: 0.9}
lr: {base: 0.01}
train: {duration: 20 steps, checkpoint_every: never}
