# yaml-language-server: $schema=recipe.schema.json
# MobileNetV2 at 224 on ImageNet, whose data comes as imagenet-resnet50.yaml says.
# This recipe has not been run to the end.
extends: imagenet-resnet50.yaml
model: {type: mobilenet_v2, width: 1}
optimizer: {weight_decay: 4e-5}
lr: {base: 0.05, schedule: cosine, milestones: null}
train: {duration: 150 epochs}
