name: ace-threshold
description: "Its appendix C: the threshold at which a unit is on, from 1 to 5."
data:
  source: imagenet50:???    # your ILSVRC copy; or replace this with your own images
  size: 224
  resize: 256
  fit: crop
  copies: exact  # the official test set is kept whole
repeats: 1
folds: false
models: [{name: vgg16, pretrained: true}]
train:
  balance: false
  epochs: 25
  batch_size: 64
  optimizer: sgd
  lr: 1e-3
  momentum: 0.9
  augment: resized-crop
  freeze: true
  views: 25                 # a new one each epoch, as in the thesis; each takes 3 GB
prune:
  criteria: [ace]
  ratios: [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.8]
  layers: dense
  threshold: [1, 2, 3, 4, 5]
