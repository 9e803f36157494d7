# yaml-language-server: $schema=../../recipe.schema.json
# DINOv2-small, all of it trained, on 257 tokens.
data: {format: synthetic, samples: 4096, size: 224, channels: 3, classes: 37}
model: {type: dinov2, hidden_size: 384, num_attention_heads: 6}
batch: {global: 8}
optimizer: {type: adamw, weight_decay: 0.05}
lr: {base: 1e-5}
train: {duration: 20 steps, checkpoint_every: never}
