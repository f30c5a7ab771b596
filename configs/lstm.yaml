# An LSTM language model that writes text, a character at a time.
#
# The text is the Book of Proverbs in the King James translation of 1611, whose copyright has expired.
# Afterwards: trainer sample RUN --prompt "A wise man" --temperature 0.7
name: lstm

data:
  type: text
  path: data/proverbs.txt
  context: 48             # the characters in one row, which the LSTM reads from the first to the last
  batch_size: 16
  validation: 0.05        # the end of the text

network:
  layers:
    - {type: embedding, dim: 32, init: {type: normal, std: 1}}   # the vocabulary is the text's characters
    - {type: lstm, hidden: 128}    # `gru` works too; `depth: 2` stacks two
    - {type: dropout, p: 0.1}
    - {type: linear, out: auto}

loss: cross_entropy
optimizer:
  type: adamw
  learning_rate: 0.01
  grad_clip: {type: global_norm, clip_norm: 1.0}
scheduler: cosine_annealing_decay
train: {epochs: 12}
