base: small
corpus:
  kind: an4
tokens:
  type: bpe
  vocab_size: 400
