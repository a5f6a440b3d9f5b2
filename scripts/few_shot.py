"""Train a feature extractor through a logistic-regression fit, on few-shot episodes of digits.

An episode has five classes with three examples each. A head is fitted on those, and its loss on
further examples is sent back through the fit. Accuracy is measured on held-out images.
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

import torch_logreg as tl

WAYS, SHOTS, QUERIES = 5, 3, 5
torch.manual_seed(0)
images, digits = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
training, held_out = torch.arange(len(digits)).split(1200)

extractor = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16))
log_alpha = nn.Parameter(torch.tensor(-4.0))
optimiser = torch.optim.Adam([*extractor.parameters(), log_alpha], lr=3e-3)


def episodes(rows: Tensor, count: int) -> Tensor:
    """Images of shape (count, ways, shots + queries, 64)."""
    chosen = torch.rand(count, 10).argsort()[:, :WAYS]
    eligible = (digits[rows] == chosen[..., None]).flatten(0, 1).float()
    return images[rows[eligible.multinomial(SHOTS + QUERIES)]].unflatten(0, (count, WAYS))


def query_logits(batch: Tensor) -> tuple[Tensor, Tensor]:
    support, query = (part.flatten(1, 2) for part in extractor(batch).split([SHOTS, QUERIES], 2))
    labels = torch.arange(WAYS).repeat_interleave(SHOTS)
    weight, bias = tl.differentiable_fit(support, labels, alpha=log_alpha.exp())
    logits = query @ weight.mT + bias[:, None]
    return logits.flatten(0, 1), torch.arange(WAYS).repeat_interleave(QUERIES).repeat(len(batch))


test = episodes(held_out, 200)
for step in range(151):
    if step % 50 == 0:
        with torch.no_grad():
            logits, labels = query_logits(test)
        print(
            f"step {step:>3}: held-out accuracy {(logits.argmax(1) == labels).float().mean():.3f}"
        )
    optimiser.zero_grad()
    F.cross_entropy(*query_logits(episodes(training, 8))).backward()
    optimiser.step()
