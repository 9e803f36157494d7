# yaml-language-server: $schema=../recipe.schema.json
# A transformer that no kernel was tuned on.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 320}
model: {type: gpt2, vocab_size: 8000, n_embd: 384, n_layer: 3, n_head: 6, n_positions: 320}
batch: {global: 8, micro: 4}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
