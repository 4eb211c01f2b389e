corpus:
  kind: custom
text:
  case: lower
  punctuation: remove
tokens:
  type: mixed
train:
  adapt: true
