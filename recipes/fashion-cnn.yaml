# yaml-language-server: $schema=recipe.schema.json
# A small CNN on Fashion-MNIST (Zalando Research, MIT licence).
# The data comes from the Debian and Ubuntu package dataset-fashion-mnist; set FASHION_MNIST if the
# four files are elsewhere. The 10,000 test images serve as the validation set.
seed: 1
data:
  format: idx
  train:
    images: ${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}/train-images-idx3-ubyte.gz
    labels: ${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}/train-labels-idx1-ubyte.gz
  valid:
    images: ${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}/t10k-images-idx3-ubyte.gz
    labels: ${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}/t10k-labels-idx1-ubyte.gz
  normalize: {mean: 0.286, std: 0.353}
model:
  type: layers
  layers:
    - conv: {channels: 32, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 64, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 2}
    - flatten
    - linear: {features: 128}
    - relu
    - linear: {features: 10}
batch:
  global: 128
  micro: 32
optimizer: {type: sgd, momentum: 0.9, weight_decay: 5e-4}
lr:
  base: 0.05
  base_batch: 128
  scaling: linear
  warmup: 5%
  schedule: cosine
train:
  duration: 5 epochs
