name: ace-thesis
description: "The ACE thesis: VGG-16 on ImageNet-50, 3 criteria x 10 ratios, fine-tuned."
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
  criteria: [ace, magnitude-masked, random]
  ratios: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
  layers: dense
  threshold: 2
  finetune: {epochs: [0, 25], batch_size: 32, schedule: constant}
