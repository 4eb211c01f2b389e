# Eleven minutes of bundled synthetic speech: a smoke test that a model really learns.
base: mini
corpus:
  kind: tiny
tokens:
  type: bpe
  vocab_size: 110  # enough for whole words
train:
  max_epoch: 16
  decay_epochs: 16
