# yaml-language-server: $schema=recipe.schema.json
# A GPT-2 that trains in two minutes on two cores, on the text of Debian's package `fortunes`.
# Then try: lockstep predict RUN "A computer is" --temperature 0.7
data:
  format: text
  train:
    - /usr/share/games/fortunes/computers
    - /usr/share/games/fortunes/cookie
    - /usr/share/games/fortunes/definitions
    - /usr/share/games/fortunes/people
    - /usr/share/games/fortunes/politics
    - /usr/share/games/fortunes/science
    - /usr/share/games/fortunes/wisdom
    - /usr/share/games/fortunes/work
  valid: 3%
  split: stream
model:
  type: gpt2
  vocab_size: 2048
  n_layer: 3
  n_embd: 128
  n_head: 4
  n_positions: 64
  embd_pdrop: 0
  resid_pdrop: 0
  attn_pdrop: 0
batch: {global: 32, micro: 8}
optimizer: {type: adamw, betas: [0.9, 0.98], weight_decay: 0.1}
lr: {base: 3e-3, warmup: 5%, schedule: linear}
train: {duration: 4 epochs, clip_norm: 1}
