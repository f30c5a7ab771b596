# A small transformer that writes text, a character at a time.
#
# The text is the Book of Proverbs in the King James translation of 1611, whose copyright has expired.
# Afterwards: trainer sample RUN --prompt "A wise man" --temperature 0.7
name: characters

data:
  type: text
  path: data/proverbs.txt
  context: 32             # the characters that the model sees at once
  batch_size: 16
  validation: 0.05        # the end of the text

network:
  layers:
    - {type: embedding, dim: 64}   # the vocabulary is the text's characters
    - positions
    - type: repeat        # each copy has its own parameters
      times: 2
      layers:
        - type: residual
          layers: [layer_norm, {type: attention, heads: 4, causal: true}]
        - type: residual
          layers: [layer_norm, {type: linear, out: 128}, gelu, {type: linear, out: 64}]
    - layer_norm
    - {type: linear, out: auto}

loss: cross_entropy
optimizer:
  type: adamw
  learning_rate: 0.005
  grad_clip: {type: global_norm, clip_norm: 1.0}
scheduler: cosine_annealing_decay
train: {epochs: 6}
