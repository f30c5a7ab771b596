# A GAN that learns to turn normal noise into uniform numbers.
#
# Both networks are updated in one compiled step. Afterwards: trainer sample RUN --count 20
name: gan

data:
  type: synthetic
  batch_size: 128
  fields:
    x: {shape: [4096, 1], fill: uniform}   # a GAN's real samples are the field x

network:
  type: gan               # it has its own two losses, so the config has no `loss`
  noise: 2                # the width of the noise, or the name of a field that holds it
  updates: own            # each loss moves its own network; with `all`, each moves both
  generator:
    layers:
      - {type: linear, out: 64}
      - elu
      - {type: linear, out: 64}
      - elu
      - {type: linear, out: 1}
  discriminator:
    layers:
      - {type: linear, out: 32}
      - elu
      - {type: linear, out: 1}

optimizer: {type: adam, learning_rate: 0.003, beta1: 0.0}
scheduler: cosine_annealing_decay
train: {steps: 2000}
