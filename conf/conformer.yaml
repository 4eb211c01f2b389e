# WeNet's stock conformer (46M parameters), with its published AISHELL-1 hyper-parameters.
model:
  width: 256
  encoder: {type: conformer, blocks: 12, heads: 4, hidden: 2048, kernel: 15}
  decoder: {blocks: 6, heads: 4, hidden: 2048}
loss: {ctc_weight: 0.3, label_smoothing: 0.1}
augment:
  speed_perturb: true
  dither: 0.1
  time_masks: 2
  time_mask_frames: 50
  frequency_masks: 2
  frequency_mask_bins: 10
train:
  max_epoch: 240
  optimizer: adam
  lr: 0.002
  schedule: warmuplr
  warmup_steps: 25000
  batch_size: 16
  batch_frames: 32000
  accum_grad: 4
  grad_clip: 5
  max_units: 200
average: {num: 30, pick: best}
decode: {ctc_weight: 0.3, reverse_weight: 0.5}
