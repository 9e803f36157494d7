# yaml-language-server: $schema=recipe.schema.json
# Fine-tunes a pretrained ResNet on X-rays that a CSV file lists, with each patient on one side.
# Set XRAYS to that file, as an absolute path, and name its columns below. The images may be DICOM,
# PNG, TIFF, JPEG or WebP. Their paths start from the file's folder, or else from data.root.
data:
  format: table
  train: ${XRAYS}
  columns: {image: image, label: label, group: patient}
  valid: 20%
  size: 224
  crop_fraction: 1 # findings lie at the edges too
  # cache: decoded # decodes large files once, into this folder
  # No flip: left and right differ in a body.
  augment: [random_resized_crop: {scale: [0.7, 1], ratio: [0.9, 1.1]}]
model:
  type: resnet
  weights: ${WEIGHTS:-hf://timm/resnet18.a1_in1k}
loss: {class_weights: balanced}
batch: {global: 32, micro: 16}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 5e-4, warmup: 10%, schedule: cosine}
train: {duration: 10 epochs, precision: mixed, best_by: auroc}
