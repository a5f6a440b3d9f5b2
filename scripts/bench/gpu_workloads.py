"""The two large synthetic workloads, drawn on the device."""

import torch
from torch import Tensor

_BLOCK = 2**17


def tall(n: int = 16_000_000, d: int = 256) -> tuple[Tensor, Tensor, float]:
    """As `workloads.tall`."""
    torch.manual_seed(0)
    position = torch.arange(d, device="cuda")
    correlation = 0.9 ** (position[:, None] - position).abs().double()
    mixing = torch.linalg.cholesky(correlation).T.float()
    X = torch.empty(n, d, device="cuda")
    for block in X.split(_BLOCK):
        torch.mm(torch.randn_like(block), mixing, out=block)
    slopes = torch.randn(d, device="cuda").double()
    slopes *= 2 / (slopes @ correlation @ slopes).sqrt()
    return X, torch.bernoulli(torch.sigmoid(X @ slopes.float() - 1)).long(), 1 / n


def probe(
    n: int = 1_281_167, d: int = 1024, classes: int = 1000, signal: float = 0.14
) -> tuple[Tensor, Tensor, float]:
    """As `workloads.probe`, at the size of ImageNet."""
    torch.manual_seed(0)
    y = torch.randint(classes, (n,), device="cuda")
    decay = torch.arange(1, d + 1, device="cuda") ** -0.6
    mixing = decay[:, None] * torch.linalg.qr(torch.randn(d, d, device="cuda"))[0]
    centres = signal * torch.randn(classes, d, device="cuda")
    mean = 0.1 * torch.randn(d, device="cuda")
    X = torch.empty(n, d, device="cuda")
    for block, labels in zip(X.split(_BLOCK), y.split(_BLOCK)):
        torch.addmm(mean, torch.randn_like(block) + centres[labels], mixing, out=block)
    return X, y, 1 / n
