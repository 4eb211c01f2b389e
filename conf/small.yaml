# A streaming U2++ conformer for about an hour of speech and a CPU.
model:
  width: 144
  encoder:
    blocks: 4
    hidden: 384
    subsampling_channels: 32
    kernel: 15
    causal: true
    conv_norm: layer_norm
    dynamic_chunk: true
  decoder: {blocks: 1, reverse_blocks: 1, hidden: 384}
loss: {ctc_weight: 0.5}
augment: {time_mask_frames: 20, time_mask_share: 0.1, mask_value: mean}
train:
  max_epoch: 80
  decay_epochs: 80
  optimizer: muon
  lr: 0.003
  schedule: linear
  warmup_steps: 100
  batch_frames: 4000
average: {num: 10, pick: last}
