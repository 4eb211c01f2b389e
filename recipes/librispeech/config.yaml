base: conformer
corpus:
  kind: librispeech
  url: https://www.openslr.org/resources/12
tokens:
  type: bpe
  vocab_size: 5000
