name: sparse
mode: graph
checkpoint: {keep: 1}
data: {type: table, path: data.csv, target: stars, ids: [user, film], validation: 0.2, batch_size: 8}
network:
  layers:
    - {type: embedding, name: users, input: user, dim: 2, sparse: true}
    - {type: embedding, name: films, input: film, dim: 2, sparse: true}
    - {type: concat, with: users}
    - {type: linear, out: 1}
loss: mse
optimizer: {type: adam, lr: 0.05, lazy_mode: true}
train: {epochs: 4}
