# yaml-language-server: $schema=recipe.schema.json
# ResNet-18 on CIFAR-10 (Krizhevsky, 2009).
# Unpack cifar-10-binary.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html, and set CIFAR10 to
# the folder cifar-10-batches-bin. The 10,000 test images serve as the validation set.
# This recipe has not been run to the end.
data:
  format: cifar
  train: ${CIFAR10}
  valid: ${CIFAR10}
  augment: [random_crop: {padding: 4}, random_flip]
  normalize: {mean: [0.491, 0.482, 0.447], std: [0.247, 0.243, 0.262]}
model: {type: resnet, depth: 18, stem: small}
batch: {global: 128, micro: 32}
optimizer: {type: sgd, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
lr: {base: 0.1, base_batch: 128, scaling: linear, warmup: 1 epoch, schedule: cosine}
train: {duration: 100 epochs, precision: mixed, best_by: accuracy}
