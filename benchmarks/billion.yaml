# A dense network of 1.08 billion parameters, for `trainer plan` alone.
data: {type: synthetic, batch_size: 1024, target: y, fields: {x: {shape: [1024, 1024], fill: normal}, y: {shape: [1024, 1024], fill: normal}}}
network:
  layers:
    - {type: linear, out: 4096}
    - {type: repeat, times: 8, layers: [{type: residual, layers: [layer_norm, {type: linear, out: 16384}, gelu, {type: linear, out: 4096}]}]}
    - {type: linear, out: 1024}
loss: mse
parallel: {strategy: auto, devices: 8, hardware: {memory_gb: 32}}
