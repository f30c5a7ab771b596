name: text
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
  type: text
  batch_size: 6
  shuffle: true
  path: ../data.txt
  context: 6
  validation: 0.2
network:
  type: sequential
  reinitialize: []
  freeze: []
  layers:
    - type: embedding
      dim: 4
      sparse: false
      target: device
    - type: attention
      heads: 1
      causal: false
    - type: linear
      out: auto
      bias: true
loss:
  type: cross_entropy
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
  steps: 10
  accumulate: 1
checkpoint:
  every_minutes: 5.0
  keep: 1
