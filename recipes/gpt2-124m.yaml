# yaml-language-server: $schema=recipe.schema.json
# GPT-2 124M on 10 billion tokens, with the batch and rate of GPT-3 Small (Brown et al., 2020).
# It reads the token files that nanoGPT or llm.c prepare, from the folder that TOKENS names, or
# else from the one that it is run from. To use `predict` afterwards, and to export a tokenizer
# too, add `data.tokenizer=FOLDER` with GPT-2's.
data:
  format: tokens
  train: ${TOKENS:-${PWD}}/train.bin
  valid: ${TOKENS:-${PWD}}/val.bin
  sequence_length: 1024
model:
  type: gpt2
  n_layer: 12
  n_embd: 768
  n_head: 12
  n_positions: 1024
  vocab_size: 50257
  embd_pdrop: 0
  resid_pdrop: 0
  attn_pdrop: 0
batch: {global: 512, micro: 16} # 524,288 tokens a step, on up to 32 GPUs
optimizer: {type: adamw, betas: [0.9, 0.95], weight_decay: 0.1}
lr: {base: 6e-4, warmup: 700 steps, schedule: cosine, final_fraction: 0.1}
train:
  duration: 10e9 tokens
  precision: mixed
  clip_norm: 1
  eval_every: 250 steps
  checkpoint_every: 1000 steps
