name: ace-threshold-small
description: "ace-threshold for a laptop, on the model that ace-thesis-small trains."
data:
  source: ???               # a folder of class folders, or imagenet50:PATH
  size: 224
  resize: 256
  per_class: 200
  fit: crop
  copies: exact  # the official test set is kept whole
repeats: 1
folds: false
models: [{name: vgg16, pretrained: true}]
train:
  balance: false
  epochs: 3
  batch_size: 64
  optimizer: sgd
  lr: 1e-3
  momentum: 0.9
  augment: resized-crop
  freeze: true
  views: 3
prune:
  criteria: [ace]
  ratios: [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.8]
  layers: dense
  threshold: [1, 2, 3, 4, 5]
