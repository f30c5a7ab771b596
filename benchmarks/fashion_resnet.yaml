# A small ResNet with augmentation on Fashion-MNIST. The paths are those of Debian's dataset-fashion-mnist.
#
# A picture takes 8.4 million multiply-adds, so the whole run takes 27 TFLOP.
name: fashion_resnet

data:
  type: idx
  images: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  validation:
    images: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  batch_size: 100
  augment: [flip, {type: crop, padding: 1}]

network:
  layers:
    - {type: conv2d, out: 32, kernel: 3, padding: 1, bias: false}
    - {type: max_pool2d, kernel: 2}
    - batch_norm
    - relu
    - type: residual
      layers:
        - type: repeat
          times: 2
          layers: [{type: conv2d, out: 32, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - {type: conv2d, out: 64, kernel: 3, stride: 2, padding: 1, bias: false}
    - batch_norm
    - relu
    - type: residual
      layers:
        - type: repeat
          times: 2
          layers: [{type: conv2d, out: 64, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - flatten
    - {type: dropout, p: 0.1}
    - {type: linear, out: auto}

loss: {type: cross_entropy, label_smoothing: 0.1}
optimizer: {type: adamw, weight_decay: 0.05, no_decay: [batch_norm*, bias]}
scheduler:
  type: one_cycle_lr
  max_learning_rate: 0.008
  phase_pct: 0.15
  anneal_strategy: linear
  end_learning_rate: 0.00001
train: {epochs: 9}
