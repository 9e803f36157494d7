# yaml-language-server: $schema=recipe.schema.json
# ResNet-50 on ImageNet, with the settings of Goyal et al. (2017).
# Those are a rate of 0.1 at a batch of 256, scaled linearly, 5 epochs of warm-up, and BatchNorm over
# micro-batches of 32.
# The data is ILSVRC 2012 from https://image-net.org. Set IMAGENET to a folder that holds train/ and
# val/, each with a folder for every class. This recipe has not been run to the end.
data:
  format: image_folder
  train: ${IMAGENET}/train
  valid: ${IMAGENET}/val
  size: 224
  crop_fraction: 0.875
  augment: [random_resized_crop, random_flip]
  normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
model: {type: resnet, depth: 50}
batch: {global: 256, micro: 32}
optimizer: {type: sgd, momentum: 0.9, nesterov: true, weight_decay: 1e-4}
lr:
  base: 0.1
  base_batch: 256
  scaling: linear
  warmup: 5 epochs
  schedule: step
  milestones: [30 epochs, 60 epochs, 80 epochs]
train: {duration: 90 epochs, precision: mixed, best_by: accuracy}
