# Read handwritten digits with a small dense network.
#
# The data is 1,797 pictures of 8×8 pixels, scaled to 0..1: "Optical Recognition of Handwritten Digits"
# by E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
#
#   trainer check config.yaml                          the layers and their shapes
#   trainer run config.yaml --set optimizer.lr=0.003   change any key for one run
name: digits
seed: 0
mode: static              # compiled; `eager` and `graph` give the same run, more slowly

data:
  type: arrays            # or table, images, idx, text, synthetic
  path: data/digits.npz   # the fields x [1797, 1, 8, 8] and y [1797]
  target: y
  batch_size: 64
  validation: 0.2         # a share of the rows, held out of training

network:
  layers:                 # each reads the one before it; input sizes are inferred
    - flatten
    - {type: linear, out: 256}
    - relu
    - {type: dropout, p: 0.3}
    - {type: linear, out: 128}
    - relu
    - {type: linear, out: auto}   # one output for each class

loss: cross_entropy
optimizer: {type: adamw, learning_rate: 0.01, weight_decay: 0.1}
scheduler: cosine_annealing_decay   # eases the rate down to zero over the run
train: {epochs: 40}
