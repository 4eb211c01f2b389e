# WeNet's stock Transformer (30M parameters), with its published AISHELL-1 hyper-parameters.
base: conformer
model:
  encoder: {type: transformer, positions: abs_pos, activation: relu}
train: {batch_size: 26, batch_frames: 52000, accum_grad: 1}
