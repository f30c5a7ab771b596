# A physics-informed network (PINN), which solves the heat equation from its derivatives.
#
# It has no targets: the data is only the points at which the equation must hold.
# Afterwards: echo '{"x": 0.5, "t": 1}' > point.jsonl; trainer predict RUN point.jsonl   (exactly: 0.368)
name: pinn

data:
  type: synthetic
  batch_size: 64
  validation: 0.125
  fields:
    x: {shape: [8192, 1], fill: uniform}   # places along a rod, from 0 to 1
    t: {shape: [8192, 1], fill: uniform}   # times

network:
  type: python
  factory: pinn.py:Heat   # its `loss` method takes the place of a `loss` key
  args: {width: 32}

optimizer: {type: adam, learning_rate: 0.01}
scheduler: cosine_annealing_decay
train: {epochs: 20}
