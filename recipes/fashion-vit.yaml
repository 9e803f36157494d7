# yaml-language-server: $schema=recipe.schema.json
# A small ViT (Dosovitskiy et al., 2021) on Fashion-MNIST, whose data comes as fashion-cnn.yaml says.
extends: fashion-cnn.yaml
data:
  augment: [random_flip]
model:
  layers:
    - patches: {name: patches, size: 4, features: 64} # 49 tokens
    - class_token: {name: class_token}
    - position_embedding: {name: positions}
    - repeat:
        name: blocks
        times: 4
        layers:
          - residual: [layer_norm, attention: 4, drop_path: 0.05]
          - residual: [layer_norm, linear: 128, gelu, linear: 64, drop_path: 0.05]
    - token_pool: first
    - layer_norm: {name: norm}
    - linear: {name: head, features: 10}
optimizer: {type: adamw, weight_decay: 0.05}
lr: {base: 0.002, scaling: sqrt}
train: {duration: 10 epochs, clip_norm: 1, best_by: accuracy}
