# Merlin's published networks: six tanh layers of 1,024 units, one frame at a time, on plain squared error.
pipeline: tts
duration:
  layers: [TANH, TANH, TANH, TANH, TANH, TANH]
  sizes: [1024]
  dropout: 0
  input_dropout: 0
  batch_size: 8
  loss: mse
acoustic:
  layers: [TANH, TANH, TANH, TANH, TANH, TANH]
  sizes: [1024]
  input_dropout: 0
  phone_layers: []
  frames_per_step: 1
  batch_size: 2
  loss: mse
train:
  optimizer: adam
  lr: 0.0005
  weight_decay: 0
  max_epoch: 8
  decay_epochs: 8
