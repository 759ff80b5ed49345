name: both-papers
description: "Train all eleven models, then prune every layer of each."
data:
  source: cifar10           # or your own images
  size: 32
  split: {train: 0.7, val: 0.1, test: 0.15, calibration: 0.05}
  fit: crop
repeats: 10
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
train: {epochs: 50, lr: [1e-4, 1e-3], schedule: one-cycle, augment: flip-crop, balance: false}
prune:
  criteria: [ace, ace-do, magnitude, random]
  ratios: [0.3, 0.5, 0.7]
  layers: all
  finetune: {epochs: [0, 10]}
