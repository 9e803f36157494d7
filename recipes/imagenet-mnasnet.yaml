# yaml-language-server: $schema=recipe.schema.json
# MNASNet at 224 on ImageNet, whose data comes as imagenet-resnet50.yaml says.
# Its running statistics move by 0.0003 a step, so validation lags for the first few epochs.
# This recipe has not been run to the end.
extends: imagenet-mobilenet-v2.yaml
model: {type: mnasnet, width: 1}
loss: {label_smoothing: 0.1}
optimizer: {weight_decay: 1e-5}
lr: {base: 0.1}
