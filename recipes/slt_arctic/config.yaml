# CMU ARCTIC slt with Merlin's labels, questions, split and feature settings. Set corpus.dir.
base: custom_tts
corpus:
  counts: [1000, 66, 66]
labels:
  silence: ["*-sil+*"]
vocoder:
  sample_rate: 16000
  coefficients: 60
  alpha: 0.58
