# A four-way branch under Lamb: the data picks one of four cells at each step.
#
# The choice is made inside the compiled step, and only the chosen cell is computed.
name: branch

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
    - {type: linear, name: stem, out: 32, bias: false}
    - type: switch
      cases:              # the first that holds runs; the other cells get a zero gradient
        - when: sum(y) == 1
          layers: [{type: linear, name: cell1, out: 32, bias: false}, relu]
        - when: sum(y) == 2
          layers: [{type: linear, name: cell2, out: 32, bias: false}, relu]
        - when: sum(y) == 3
          layers: [{type: linear, name: cell3, out: 32, bias: false}, relu]
      default: [{type: linear, name: cell4, out: 32, bias: false}, relu]
    - {type: add, with: x}

loss: mse
optimizer: {type: lamb, learning_rate: 0.02}
train: {steps: 400}
