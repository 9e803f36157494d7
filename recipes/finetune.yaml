# yaml-language-server: $schema=recipe.schema.json
# Trains a classifier of your photos on a pretrained DINOv2-small.
# Set PHOTOS to a folder with a subfolder for each class, as an absolute path. The model, of 88 MB,
# is downloaded once. WEIGHTS may name another image model of timm or transformers, as a folder or
# as hf://ORG/NAME. Its sizes, crop, filter and normalisation are used, and its head is made anew.
data:
  format: image_folder
  train: ${PHOTOS}
  valid: 20%
  size: 168 # 12 patches of 14; 224 takes twice as long
  augment: [random_resized_crop: {scale: [0.6, 1]}, random_flip]
model:
  weights: ${WEIGHTS:-hf://facebook/dinov2-small}
  # Only the head is trained. To train more, also give those layers a far lower rate.
  freeze: ["!(classifier.*|fc.*|head.*)"]
batch: {global: 16, micro: 8}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 3e-3, warmup: 10%, schedule: cosine}
train: {duration: 5 epochs, precision: mixed, best_by: accuracy}
