"""Training a pretrained language model without holding a batch's logits, which are its largest tensor."""

from lockgrad.core.context import default_float, no_grad, scope
from lockgrad.core.scan import accumulate
from lockgrad.core.tensor import Tensor, arange, einsum
from lockgrad.nn.functional import pad
from lockgrad.nn.loss_functions import Terms, WeightedSum
from lockgrad.nn.losses import CrossEntropy
from lockgrad.zoo.decoder import Decoder
from lockgrad_cli.train.batches import Batches, Tensors
from lockgrad_cli.train.objectives.base import Optimizers, minimize
from lockgrad_cli.train.objectives.supervised import Supervised

_BLOCK_TOKENS = 128  # Each block reads the whole head twice.


class NextToken(Supervised):
    """If the head is frozen, as under LoRA, the plain cross entropy takes a few tokens at a time."""

    def train_step(self, batches: Batches, optimizers: Optimizers, rate: Tensor) -> Tensors:
        model, loss = self.model.module, self._loss
        assert isinstance(model, Decoder) and isinstance(loss, CrossEntropy)
        head = (model.lm_head or model.embedding).named_parameters().values()
        if any(each.requires_grad for each in head) or loss.weight or loss.label_smoothing:
            return super().train_step(batches, optimizers, rate)

        def loss_of(fields: Tensors) -> WeightedSum:
            with default_float(self.model.dtype):
                features, labels = model.read(fields["x"]), fields["y"]
                with scope("loss"):
                    terms = Terms(cross_entropy_in_blocks(features, model.token_vectors(), labels))
                    return terms.weighted(labels != self._encoding.ignore_index).sum()

        return {"loss": minimize(lambda batch: batch.run(loss_of), batches, optimizers["optimizer"], rate)}


def cross_entropy_in_blocks(features: Tensor, vectors: Tensor, labels: Tensor) -> Tensor:
    """Each token's loss, where its logits are its `features` times the constant `vectors` [classes, width].

    A block gives its gradient along with its loss, so no logits are kept for the backward pass. They lie as
    [classes, tokens], for which neither product needs a transposed copy of the vectors.
    """
    rows, length = labels.shape
    count = min(-(-labels.spec.size // _BLOCK_TOKENS), length)
    span = -(-length // count)

    def in_blocks(x: Tensor) -> Tensor:
        padded = pad(x, [(0, 0), (0, count * span - length), (0, 0)])
        return padded.reshape(rows, count, span, -1).transpose(0, 1).reshape(count, rows * span, -1)

    def in_rows(x: Tensor) -> Tensor:
        return x.reshape(count, rows, span, -1).transpose(0, 1).reshape(rows, count * span, -1)[:, :length]

    def block(given: tuple[Tensor, Tensor]) -> tuple[tuple[()], tuple[Tensor, Tensor]]:
        logits = einsum("vd,td->vt", vectors, given[0])
        is_label = arange(len(vectors)).unsqueeze(-1) == given[1].T
        largest = logits.max(0)
        log_total = largest + (logits - largest).exp().sum(0).log()
        misses = (logits - log_total).exp() - is_label.astype(logits.dtype)
        return (), (log_total - logits.where(is_label, 0).sum(0), einsum("vd,vt->dt", vectors, misses).T)

    with no_grad():
        blocks = in_blocks(features.detach()), in_blocks(labels.unsqueeze(-1))
        losses, slopes = map(in_rows, accumulate(block, blocks)[1])
    # The second term is zero, and carries the gradient.
    return losses.squeeze(-1) + ((features - features.detach()) * slopes).sum(-1)
