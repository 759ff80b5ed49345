name: fibernet-sisal-small
description: "fibernet-sisal for a laptop: 60 images a class, 3 splits, 3 epochs."
data:
  source: ???               # the Sisal set is private: give any two class folders
  size: 200
  per_class: 60
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
  fit: crop
repeats: 3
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
train: {epochs: 3, batch_size: 4, optimizer: adam, lr: 1e-4, balance: false}
