name: fibernet-t
description: "The FiberNet paper's table I: Defiber's t from 2 to 10."
data:
  source: cifar10           # or your own images
  size: 32
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
  fit: crop
repeats: 10
models: [{name: fibernet, t: [2, 3, 4, 5, 6, 7, 8, 9, 10]}]
train: {epochs: 50, batch_size: 64, optimizer: adam, lr: 1e-4, balance: false}
