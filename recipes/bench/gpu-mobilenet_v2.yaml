# yaml-language-server: $schema=../recipe.schema.json
# The `mobilenet_v2` benchmark on one GPU.
extends: gpu-resnet50.yaml
model: {type: mobilenet_v2}
train: {duration: 100 steps}
