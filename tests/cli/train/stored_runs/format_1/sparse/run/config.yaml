name: sparse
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
  target: stars
  categorical: []
  ids: [user, film]
  validation: 0.2
network:
  type: sequential
  reinitialize: []
  freeze: []
  layers:
    - type: embedding
      name: users
      input: user
      dim: 2
      sparse: true
      target: device
    - type: embedding
      name: films
      input: film
      dim: 2
      sparse: true
      target: device
    - type: concat
      with: users
    - type: linear
      out: 1
      bias: true
loss:
  type: mse
optimizer:
  type: adam
  learning_rate: 0.05
  no_decay: []
  unique: true
  target: device
  weight_decay: 0.0
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  amsgrad: false
  lazy_mode: true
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
