corpus:
  kind: custom
text:
  case: lower
  punctuation: remove
tokens:
  type: mixed
train:
  adapt: true
decode:
  ctc_weight: 2  # a decoder trained on little text knows less than the CTC head
