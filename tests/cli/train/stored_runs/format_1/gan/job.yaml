name: gan
mode: graph
checkpoint: {keep: 1}
data: {type: table, path: data.csv, batch_size: 8}
network:
  type: gan
  noise: 2
  generator: {layers: [{type: linear, out: 4}, leaky_relu, {type: linear, out: 2}]}
  discriminator:
    layers: [{type: linear, out: 4}, leaky_relu, {type: linear, out: 1}]
    optimizer: {type: adam, lr: 0.04, beta1: 0.5}
optimizer: {type: adam, lr: 0.02, beta1: 0.5}
scheduler: {type: linear_warmup, warmup_steps: 2, start_lr: 0.005, end_lr: 0.02, learning_rate: {type: polynomial_decay}}
train: {steps: 12}
