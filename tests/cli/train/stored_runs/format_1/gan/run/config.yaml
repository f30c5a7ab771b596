name: gan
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
  categorical: []
  ids: []
network:
  type: gan
  reinitialize: []
  freeze: []
  noise: 2
  updates: own
  discriminator_steps: 1
  generator:
    layers:
      - type: linear
        out: 4
        bias: true
      - type: leaky_relu
        negative_slope: 0.01
      - type: linear
        out: 2
        bias: true
  discriminator:
    layers:
      - type: linear
        out: 4
        bias: true
      - type: leaky_relu
        negative_slope: 0.01
      - type: linear
        out: 1
        bias: true
    optimizer:
      type: adam
      learning_rate: 0.04
      no_decay: []
      unique: true
      target: device
      weight_decay: 0.0
      beta1: 0.5
      beta2: 0.999
      epsilon: 1.0e-08
      amsgrad: false
      lazy_mode: false
optimizer:
  type: adam
  learning_rate: 0.02
  no_decay: []
  unique: true
  target: device
  weight_decay: 0.0
  beta1: 0.5
  beta2: 0.999
  epsilon: 1.0e-08
  amsgrad: false
  lazy_mode: false
scheduler:
  type: linear_warmup
  interval: step
  warmup_steps: 2
  start_lr: 0.005
  end_lr: 0.02
  learning_rate:
    type: polynomial_decay
    interval: step
    learning_rate: 0.02
    decay_steps: 10
    end_lr: 0.0001
    power: 1.0
    cycle: false
parallel:
  strategy: none
  devices: 1
  split_optimizer: false
  hardware:
    gflops: 100.0
    link_gb_per_second: 5.0
    link_latency_us: 10.0
train:
  steps: 12
  accumulate: 1
checkpoint:
  every_minutes: 5.0
  keep: 1
