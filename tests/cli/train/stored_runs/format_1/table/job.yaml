name: table
mode: graph
checkpoint: {keep: 1}
data: {type: table, path: data.csv, target: price, categorical: [zip], validation: 0.2, batch_size: 8}
network: {layers: [{type: linear, out: 4}, tanh, {type: linear, out: auto}]}
loss: mse
optimizer: {type: adam, lr: 0.05}
scheduler: cosine_annealing_decay
train: {epochs: 4}
