base: conformer
corpus:
  kind: aishell
  url: https://www.openslr.org/resources/33
tokens:
  type: char
