# yaml-language-server: $schema=../recipe.schema.json
# ViT-B/16 on one GPU, on synthetic images of ImageNet's size.
data: {format: synthetic, samples: 65536, size: 224, channels: 3, classes: 1000}
model: {type: vit}
batch: {global: 128, micro: 128}
optimizer: {type: adamw, weight_decay: 0.05}
lr: {base: 1e-4}
train: {duration: 60 steps, precision: bf16, checkpoint_every: never}
parallel: {devices: 1}
