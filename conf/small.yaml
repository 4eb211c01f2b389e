# A streaming conformer (1.3M parameters) for about an hour of speech and a CPU.
model:
  width: 128
  encoder:
    blocks: 4
    hidden: 256
    subsampling_channels: 32
    positions: rope
    kernel: 15
    causal: true
    conv_norm: layer_norm
    dynamic_chunk: true
  decoder: {blocks: 1, hidden: 256}
loss: {ctc_weight: 0.5}
augment:
  time_mask_frames: 20
  time_mask_share: 0.1
  mask_value: mean
  gain_db: 10
  frequency_warp: 0.15
  tempo: 0.25
train:
  max_epoch: 56
  decay_epochs: 56
  optimizer: muon
  lr: 0.005
  weight_decay: 0.25
  schedule: linear
  warmup_steps: 100
  batch_frames: 4000
average: {num: 10, pick: last}
decode: {ctc_weight: 2}  # so small a decoder knows less than the CTC head
