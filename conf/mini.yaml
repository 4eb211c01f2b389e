# A very small streaming U2++ conformer, for minutes of speech and a few dozen words.
base: small
model:
  width: 64
  encoder: {blocks: 2, hidden: 192, subsampling_channels: 16}
  decoder: {hidden: 128, reverse_blocks: 1}
train: {max_epoch: 25, decay_epochs: 25, lr: 0.008, warmup_steps: 30, batch_frames: 2400}
average: {num: 3}
