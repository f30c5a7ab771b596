name: text
mode: graph
checkpoint: {keep: 1}
data: {type: text, path: data.txt, context: 6, validation: 0.2, batch_size: 6}
network: {layers: [{type: embedding, dim: 4}, attention, {type: linear, out: auto}]}
loss: cross_entropy
optimizer: {type: adam, lr: 0.05}
train: {steps: 10}
