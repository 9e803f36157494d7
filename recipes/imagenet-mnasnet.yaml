# yaml-language-server: $schema=recipe.schema.json
# MNASNet at 224 on ImageNet, whose data comes as imagenet-resnet50.yaml says.
# As in torchvision, its running statistics move by only 0.0003 for each micro-batch.
# This recipe has not been run to the end.
extends: imagenet-mobilenet-v2.yaml
model: {type: mnasnet, width: 1}
loss: {label_smoothing: 0.1}
optimizer: {weight_decay: 1e-5}
lr: {base: 0.1}
