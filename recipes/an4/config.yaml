# CMU AN4: 48 minutes of spelled names, numbers and commands. Set corpus.dir to the an4 folder.
base: small
corpus:
  kind: an4
tokens:
  type: bpe
