# yaml-language-server: $schema=recipe.schema.json
# ResNet-18 on Fashion-MNIST, whose data comes as fashion-cnn.yaml says.
# This recipe has not been run to the end.
extends: fashion-cnn.yaml
data:
  augment: [random_crop: {padding: 2}, random_flip, random_erasing]
model: {type: resnet, depth: 18, stem: small}
optimizer: {nesterov: true}
lr: {base: 0.1, warmup: 1 epoch}
train: {duration: 40 epochs, precision: mixed, best_by: accuracy}
