# Read handwritten digits with a convolutional network.
#
# The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: cnn

data:
  type: arrays
  path: data/digits.npz   # pictures are [rows, channels, height, width]
  target: y
  batch_size: 64
  validation: 0.2

network:
  layers:
    - {type: conv2d, out: 16, kernel: 3, padding: 1, bias: false}   # the norm has the bias
    - batch_norm
    - relu
    - {type: conv2d, out: 32, kernel: 3, padding: 1}
    - relu
    - {type: max_pool2d, kernel: 2}
    - flatten
    - {type: dropout, p: 0.25}
    - {type: linear, out: auto}

loss: cross_entropy
optimizer: {type: adamw, learning_rate: 0.005}
scheduler: cosine_annealing_decay
train: {epochs: 10}
