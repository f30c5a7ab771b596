name: job
seed: 0
mode: static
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
  # shuffle: true  (derived)
  path: /home/ann/sales/data.csv
  target: sold
  exclude: []
  categorical: []
  ids: []
  validation: 0.25
network:
  type: python
  reinitialize: []
  freeze: []
  factory: "source/net.py:make"
  args:
    width: 7
loss:
  type: cross_entropy
  reduction: mean
  label_smoothing: 0.0
optimizer:
  type: adam
  learning_rate: 0.05
  no_decay: []
  groups: []
  unique: true
  target: device
  weight_decay: 0.0
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  amsgrad: false
  lazy_mode: false
scheduler_defaults: standard
parallel:
  strategy: none
  devices: 1
  split_optimizer: false
  hardware:
    gflops: 100.0
    link_gb_per_second: 5.0
    link_latency_us: 10.0
train:
  steps: 4
  accumulate: 1
checkpoint:
  every_minutes: 5.0
  keep: 1
log:
  grad_norm: false
  tensorboard: false
