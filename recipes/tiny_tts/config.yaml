# A small synthetic voice that comes with speechkit. It shows every stage in seconds.
pipeline: tts
corpus:
  dir: corpus
  counts: [36, 4, 4]
labels:
  silence: ["*-pau+*"]
duration:
  sizes: [32]
acoustic:
  layers: [CONV, CONV]
  sizes: [96]
  phone_layers: [CONV]
  phone_size: 64
  phone_dropout: 0.1
  input_dropout: 0.05
train:
  max_epoch: 6
  decay_epochs: 6
  warmup_steps: 10
