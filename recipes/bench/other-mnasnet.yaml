# yaml-language-server: $schema=../recipe.schema.json
# A depthwise network that no kernel was tuned on.
extends: mobilenet_v2.yaml
data: {size: 160, classes: 100}
model: {type: mnasnet, width: 0.75}
batch: {global: 32, micro: 16}
