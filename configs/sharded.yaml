# The four-way branch on 8 devices, with two layers split by hand.
#
# The ranks are processes, so it runs on a laptop too. It needs the `mpi` extra.
#   trainer plan config.yaml                               shows what each device holds and sends
#   trainer compare static parallel=null config.yaml       checks it against one device
name: sharded

parallel: {strategy: semi_auto, devices: 8}    # a layer with no `shard` follows its neighbours

data:
  type: synthetic
  prebatched: true        # the first axis counts batches, so y can be one number for a whole batch
  target: label
  fields:
    x: {shape: [16, 8, 32], fill: normal}
    y: {shape: [16, 1], fill: integers, high: 4}
    label: {shape: [16, 8, 32], fill: normal}

network:
  layers:
    # The input is cut into 2 × 4 pieces, and the weight into 4 along its rows.
    - {type: linear, name: stem, out: 32, bias: false, shard: [[2, 4], [4, 1]]}
    - type: switch
      cases:              # every device takes the same branch
        - when: sum(y) == 1
          layers: [{type: linear, name: cell1, out: 32, bias: false}, relu]
        - when: sum(y) == 2
          layers: [{type: linear, name: cell2, out: 32, bias: false}, relu]
        - when: sum(y) == 3
          layers: [{type: linear, name: cell3, out: 32, bias: false}, relu]
      default: [{type: linear, name: cell4, out: 32, bias: false}, relu]
    - {type: relu, name: rows, shard: [[8, 1]]}    # one row of the batch for each device
    - {type: add, with: x}

loss: mse
optimizer: {type: lamb, learning_rate: 0.02}
train: {steps: 400}
