name: demo
description: Two small networks on scikit-learn's digits, then pruned. Needs no download.
data: {source: digits, size: 23}
repeats: 3
folds: false   # judges on validation alone, in half the time
models: [vgg_mini, fibernet]
train: {epochs: 6, schedule: one-cycle}
prune:
  criteria: [ace, ace-do, magnitude, random]
  ratios: [0.5, 0.9, 0.97]
  layers: dense
recommend: {cost: bytes, margin: 4%}
