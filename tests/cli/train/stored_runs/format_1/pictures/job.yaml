name: pictures
mode: graph
checkpoint: {keep: 1}
data: {type: images, path: data, batch_size: 3}
network: {layers: [flatten, {type: linear, out: auto}]}
loss: cross_entropy
optimizer: {type: adam, lr: 0.05}
train: {epochs: 4}
