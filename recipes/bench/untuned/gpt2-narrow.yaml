# yaml-language-server: $schema=../../recipe.schema.json
# A narrow GPT-2 on long sequences.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 448}
model: {type: gpt2, vocab_size: 5000, n_embd: 192, n_layer: 5, n_head: 4, n_positions: 448}
batch: {global: 6}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
