name: mid_epoch
seed: 0
mode: graph
device: cpu
dtype: float32
threads: auto
cpu_target: native
cuda:
  check_first_step: true
  tf32: false
data:
  type: table
  batch_size: 8
  shuffle: true
  path: ../data.csv
  target: tree
  categorical: []
  ids: []
network:
  type: sequential
  reinitialize: []
  freeze: []
  layers:
    - type: linear
      out: 4
      bias: false
    - type: batch_norm
      epsilon: 1.0e-05
    - type: relu
    - type: dropout
      p: 0.1
    - type: linear
      out: auto
      bias: true
loss:
  type: cross_entropy
optimizer:
  type: adam
  learning_rate: 0.03
  no_decay: []
  unique: true
  target: device
  weight_decay: 0.0
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  amsgrad: false
  lazy_mode: false
parallel:
  strategy: none
  devices: 1
  split_optimizer: false
  hardware:
    gflops: 100.0
    link_gb_per_second: 5.0
    link_latency_us: 10.0
train:
  epochs: 4
  accumulate: 1
checkpoint:
  every_minutes: 5.0
  keep: 1
