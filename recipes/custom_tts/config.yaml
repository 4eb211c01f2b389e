# A voice in any language. Set corpus.dir to a folder with wav/, label_state_align/ or
# label_phone_align/, and one .hed question file.
pipeline: tts
train:
  max_epoch: 12
  decay_epochs: 12
