name: mid_epoch
mode: graph
checkpoint: {keep: 1}
data: {type: table, path: data.csv, target: tree, batch_size: 8}
network: {layers: [{type: linear, out: 4, bias: false}, batch_norm, relu, {type: dropout, p: 0.1}, {type: linear, out: auto}]}
loss: cross_entropy
optimizer: {type: adam, lr: 0.03}
train: {epochs: 4}
