# Sparse embeddings: learn made-up ratings by heart, as products of user and item vectors.
#
# A step touches only the rows in its batch, so raising `vocab` to millions hardly slows it.
name: embedding

data:
  type: synthetic
  target: rating
  batch_size: 64
  fields:
    user: {shape: [2048], fill: integers, high: 500}
    item: {shape: [2048], fill: integers, high: 200}
    rating: {shape: [2048], fill: normal}

network:
  layers:
    # `input` names a field, and `sparse` keeps a table's gradient as the batch's rows.
    - {type: embedding, name: users, input: user, vocab: 500, dim: 16, sparse: true}
    - {type: embedding, name: items, input: item, vocab: 200, dim: 16, sparse: true}
    - {type: dot, with: users}

loss: mse
optimizer:
  type: adam
  learning_rate: 0.02
  lazy_mode: true         # rows outside the batch stand still, as do their moments
train: {epochs: 15}
