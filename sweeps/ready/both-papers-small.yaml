name: both-papers-small
description: "both-papers for a laptop: 200 images a class, 2 repeats, 5 epochs, 1 ratio."
data:
  source: cifar10           # or your own images
  size: 32
  per_class: 200
  split: {train: 0.7, val: 0.1, test: 0.15, calibration: 0.05}
  fit: crop
repeats: 2
models:
  - fibernet
  - squeezenet1_0
  - shufflenet_v2_x1_0
  - mobilenet_v3_small
  - mobilenet_v2
  - efficientnet_b0
  - googlenet
  - densenet121
  - resnet18
  - efficientnet_v2_s
  - vgg16
train: {epochs: 5, lr: 1e-3, schedule: one-cycle, augment: flip-crop, balance: false}
prune:
  criteria: [ace, ace-do]
  ratios: [0.5]
  layers: all
