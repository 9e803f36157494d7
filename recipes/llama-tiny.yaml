# yaml-language-server: $schema=recipe.schema.json
# A Llama of gpt2-tiny's size, from scratch on the same text.
# Then try: lockstep predict RUN "A computer is" --temperature 0.7
extends: gpt2-tiny.yaml
model:
  type: llama
  vocab_size: 2048
  num_hidden_layers: 3
  hidden_size: 128
  intermediate_size: 384
  num_attention_heads: 4
  num_key_value_heads: 2
  max_position_embeddings: 64
  tie_word_embeddings: true
