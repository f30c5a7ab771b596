# A Wasserstein GAN with a gradient penalty (WGAN-GP), which learns to draw digits.
#
# Afterwards: trainer sample RUN --count 20
# The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: wgan

data: {type: arrays, path: data/digits.npz, batch_size: 64}

network:
  type: gan
  loss: wasserstein
  gradient_penalty: 10     # keeps the critic's slope near 1, by a gradient of a gradient
  discriminator_steps: 3
  noise: 16
  generator:
    layers:
      - {type: linear, out: 128}
      - relu
      - {type: linear, out: 64}
      - sigmoid
      - {type: reshape, shape: [1, 8, 8]}
  discriminator:           # no batch norm here: the penalty is for each picture alone
    layers:
      - {type: conv2d, out: 32, kernel: 4, stride: 2, padding: 1}
      - leaky_relu
      - flatten
      - {type: linear, out: 64}
      - leaky_relu
      - {type: linear, out: 1}

optimizer: {type: adam, learning_rate: 0.003, beta1: 0.5, beta2: 0.9}
scheduler: cosine_annealing_decay
train: {steps: 2000}
