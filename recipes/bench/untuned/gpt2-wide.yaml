# yaml-language-server: $schema=../../recipe.schema.json
# Three blocks of GPT-2's own width, with its whole vocabulary.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 160}
model: {type: gpt2, vocab_size: 50257, n_embd: 768, n_layer: 3, n_head: 12, n_positions: 160}
batch: {global: 4}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
