name: fibernet-recipe
description: "The paper's FiberNet and split, with a recipe that does not overfit."
data:
  source: cifar10           # or your own images
  size: 32
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
  fit: crop
repeats: 1
models: [fibernet]
train:
  epochs: 18
  optimizer: adamw
  lr: 3e-3
  weight_decay: 0.05
  schedule: one-cycle
  label_smoothing: 0.1
  augment: flip-crop
