name: fibernet-t-small
description: "fibernet-t for a laptop: 200 images a class, 3 splits, 5 epochs."
data:
  source: cifar10           # or your own images
  size: 32
  per_class: 200
  split: {train: 0.7, val: 0.15, test: 0.15}
  resplit: true
  fit: crop
repeats: 3
models: [{name: fibernet, t: [2, 3, 4, 5, 6, 7, 8, 9, 10]}]
train: {epochs: 5, batch_size: 64, optimizer: adam, lr: 1e-4, balance: false}
