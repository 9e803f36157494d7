# yaml-language-server: $schema=../../recipe.schema.json
# A ViT of ViT-Tiny's size, on 101 tokens.
data: {format: synthetic, samples: 4096, size: 160, channels: 3, classes: 37}
model: {type: vit, hidden_size: 192, num_attention_heads: 3, intermediate_size: 768}
batch: {global: 24}
optimizer: {type: adamw, weight_decay: 0.05}
lr: {base: 1e-4}
train: {duration: 20 steps, checkpoint_every: never}
