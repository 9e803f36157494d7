# yaml-language-server: $schema=../recipe.schema.json
# The `cnn` benchmark on one GPU. A step is so short that launches decide the speed.
extends: cnn.yaml
batch: {global: 128, micro: 128}
train: {duration: 3000 steps, precision: bf16}
parallel: {devices: 1}
