name: fibernet-sisal
description: "The FiberNet paper: ten models on two classes at 200 px, batch 4."
data:
  source: ???               # the Sisal set is private: give any two class folders
  size: 200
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
train: {epochs: 50, batch_size: 4, optimizer: adam, lr: 1e-4, balance: false}
