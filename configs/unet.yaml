# A U-Net that finds the digits in a picture, with a class for each pixel.
#
# Afterwards: trainer predict RUN data/scenes.npz --out masks.npy
# The digits are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: unet

data:
  type: arrays
  path: data/scenes.npz   # x is [rows, 1, 16, 16], and y is [rows, 16, 16]: 0, or 1 + the digit
  target: y
  batch_size: 16
  validation: 0.2

network:
  layers:
    - {type: conv2d, out: 16, kernel: 3, padding: same}
    - {type: relu, name: fine}
    - {type: conv2d, out: 32, kernel: 4, stride: 2, padding: 1}             # 8×8
    - batch_norm
    - {type: relu, name: coarse}
    - {type: conv2d, out: 48, kernel: 4, stride: 2, padding: 1}             # 4×4
    - batch_norm
    - relu
    - {type: conv_transpose2d, out: 32, kernel: 4, stride: 2, padding: 1}   # 8×8
    - batch_norm
    - relu
    - {type: concat, with: coarse, axis: 1}   # a skip connection, along the channels
    - {type: conv_transpose2d, out: 16, kernel: 4, stride: 2, padding: 1}   # 16×16
    - batch_norm
    - {type: concat, with: fine, axis: 1}
    - relu
    - {type: conv2d, out: auto, kernel: 1}

loss: cross_entropy
optimizer: {type: adamw, learning_rate: 0.01}
scheduler: cosine_annealing_decay
train: {epochs: 10}
