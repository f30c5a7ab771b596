# A model written in Python, with an `if` that depends on the data.
#
# The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: python

data:
  type: arrays
  path: data/digits.npz
  target: y
  batch_size: 64
  validation: 0.2

network:
  type: python
  factory: model.py:Reader   # a class or a function that gives an nn.Module
  args: {width: 128}         # its keyword arguments

loss: cross_entropy
optimizer: {type: adamw, learning_rate: 0.01}
scheduler: cosine_annealing_decay
train: {epochs: 20}
