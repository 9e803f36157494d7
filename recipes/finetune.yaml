# yaml-language-server: $schema=recipe.schema.json
# Fine-tunes a pretrained ResNet on your photos.
# Set PHOTOS to a folder with a subfolder for each class, and WEIGHTS to a folder with the
# model.safetensors and config.json of https://huggingface.co/timm/resnet18.a1_in1k; both as absolute
# paths. The head is made anew for your classes, and the depth, crop, filter and normalisation
# are those of the weights.
data:
  format: image_folder
  train: ${PHOTOS}
  valid: 20%
  size: 160
  augment: [random_resized_crop: {scale: [0.4, 1]}, random_flip]
model:
  type: resnet
  weights: ${WEIGHTS}
  freeze: [conv1.*, bn1.*, layer1.*, layer2.*]
batch: {global: 32, micro: 16}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-3, warmup: 10%, schedule: cosine}
train: {duration: 8 epochs, precision: mixed, best_by: accuracy}
