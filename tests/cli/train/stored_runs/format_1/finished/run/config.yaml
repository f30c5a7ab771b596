name: pottery
seed: 0
mode: graph
device: cpu
dtype: float32
threads: auto
data:
  type: table
  batch_size: 7
  shuffle: true
  path: ../data.csv
  target: kind
  categorical: []
  ids: [shop]
  validation: 0.2
network:
  type: sequential
  reinitialize: []
  freeze: []
  layers:
    - type: embedding
      name: shops
      input: shop
      dim: 2
      sparse: true
      target: device
    - type: concat
      with: x
    - type: linear
      out: 4
      bias: false
    - type: batch_norm
      epsilon: 1.0e-05
    - type: tanh
    - type: dropout
      p: 0.2
    - type: linear
      out: auto
      bias: true
loss:
  type: cross_entropy
optimizer:
  type: adam
  learning_rate: 0.1
  no_decay: []
  unique: true
  target: device
  weight_decay: 0.0
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  amsgrad: false
  lazy_mode: false
scheduler:
  type: reduce_on_plateau
  interval: step
  learning_rate: 0.1
  monitor: loss
  mode: min
  factor: 0.5
  patience: 2
  threshold: 0.0001
  threshold_mode: rel
  cooldown: 0
  min_lr: 0.0
  epsilon: 1.0e-08
parallel:
  strategy: none
  devices: 1
train:
  steps: 6
  accumulate: 1
checkpoint:
  every_minutes: 5.0
  keep: 1
