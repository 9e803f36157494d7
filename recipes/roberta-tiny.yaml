# yaml-language-server: $schema=recipe.schema.json
# A RoBERTa that trains in two minutes on two cores, on the text of Debian's package `fortunes`.
# Then try: lockstep predict RUN "There is <mask> such thing as a free lunch."
extends: gpt2-tiny.yaml
model:
  type: roberta
  vocab_size: 2048
  num_hidden_layers: 2
  hidden_size: 128
  num_attention_heads: 4
  intermediate_size: 512
  max_position_embeddings: 34
  type_vocab_size: 1
  hidden_dropout_prob: 0
  attention_probs_dropout_prob: 0
  initializer_range: 0.05
batch: {global: 64, micro: 16}
lr: {base: 2e-3}
train: {duration: 7 epochs}
