# The smallest train step: one linear layer, for watching an optimizer or a scheduler at work.
#
#   trainer run config.yaml --set optimizer=lamb
#   trainer sweep config.yaml --schedulers all
name: linear

data:
  type: synthetic
  batch_size: 10
  fields:
    x: {shape: [100, 10], fill: uniform}

network:
  layers:
    - {type: linear, name: fc, out: 10}   # its parameters are fc.weight and fc.bias

loss: mean                # the mean of the output: it needs no target, and falls without end
optimizer: {type: sgd, learning_rate: 0.001}
train: {steps: 200}
