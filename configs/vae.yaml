# A variational autoencoder: a model in Python with its own loss.
#
# Afterwards: trainer sample RUN --out digits.png
#
# The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
# UCI Machine Learning Repository, CC BY 4.0, from scikit-learn's copy.
name: vae

data:
  type: arrays
  path: data/digits.npz
  batch_size: 64
  validation: 0.2

network:
  type: python
  factory: vae.py:Vae   # its `loss` method takes the place of a `loss` key
  args: {width: 128, latent: 8}

optimizer: {type: adam, learning_rate: 0.005}
scheduler: cosine_annealing_decay
train: {epochs: 40}
