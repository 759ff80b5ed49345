name: fibernet-cifar10-small
description: "fibernet-cifar10 for a laptop: 200 images a class, 5 splits, 5 epochs."
data:
  source: cifar10           # or your own images
  size: 32
  per_class: 200
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
  fit: crop
repeats: 5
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
train: {epochs: 5, batch_size: 64, optimizer: adam, lr: 1e-4, balance: false}
