# WeNet's streaming U2++ conformer (48M parameters), with its published AISHELL-1 hyper-parameters.
base: conformer
model:
  encoder: {kernel: 8, causal: true, conv_norm: layer_norm, dynamic_chunk: true, attention_dropout: 0.1}
  decoder: {blocks: 3, reverse_blocks: 3, self_attention_dropout: 0.1, source_attention_dropout: 0.1}
loss: {reverse_weight: 0.3}
augment: {dither: 1.0, substitutions: 3, substitution_frames: 30}
train: {max_epoch: 360, lr: 0.001, accum_grad: 1}
