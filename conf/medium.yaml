# A streaming U2++ conformer for tens of hours of speech and one GPU.
base: u2pp_conformer
model:
  width: 192
  encoder: {blocks: 8, hidden: 768, subsampling_channels: 64, kernel: 15}
  decoder: {blocks: 2, reverse_blocks: 2, hidden: 768}
augment: {dither: 0.0}
train: {max_epoch: 80, lr: 0.002, warmup_steps: 3000, batch_size: null, batch_frames: 16000}
average: {num: 10}
