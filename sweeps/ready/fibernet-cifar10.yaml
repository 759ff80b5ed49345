name: fibernet-cifar10
description: "The FiberNet paper: ten models on CIFAR-10, ten splits, 50 epochs."
data:
  source: cifar10           # or your own images
  size: 32
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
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
train: {epochs: 50, batch_size: 64, optimizer: adam, lr: 1e-4, balance: false}
