# A convolutional GAN that draws handwritten digits.
#
# Afterwards: trainer sample RUN --out digits.png
# The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: dcgan

data: {type: arrays, path: data/digits.npz, batch_size: 64}   # the real samples are the field x

network:
  type: gan
  noise: 16
  generator:
    layers:
      - {type: reshape, shape: [16, 1, 1]}
      - {type: conv_transpose2d, out: 64, kernel: 2, bias: false}                          # 2×2
      - batch_norm
      - relu
      - {type: conv_transpose2d, out: 32, kernel: 4, stride: 2, padding: 1, bias: false}   # 4×4
      - batch_norm
      - relu
      - {type: conv_transpose2d, out: auto, kernel: 4, stride: 2, padding: 1}              # 8×8
      - sigmoid   # the pixels lie between 0 and 1
  discriminator:
    layers:
      - {type: conv2d, out: 32, kernel: 4, stride: 2, padding: 1}
      - {type: leaky_relu, negative_slope: 0.2}
      - {type: conv2d, out: 64, kernel: 4, stride: 2, padding: 1}
      - {type: leaky_relu, negative_slope: 0.2}
      - flatten
      - {type: linear, out: 1}

optimizer: {type: adam, learning_rate: 0.002, beta1: 0.5}
scheduler: cosine_annealing_decay
train: {steps: 1500}
