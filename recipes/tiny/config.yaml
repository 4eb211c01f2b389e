corpus:
  kind: tiny
tokens:
  type: bpe
  vocab_size: 400
