# yaml-language-server: $schema=../recipe.schema.json
# A residual network that no kernel was tuned on.
extends: resnet18.yaml
data: {size: 128, classes: 100}
model: {depth: 50, stem: imagenet}
batch: {global: 32, micro: 16}
lr: {base: 1e-3}
