"""Train a small network on the bundled digits, and ask how much each layer knows of them.

The network learns only whether a digit is odd. The probe asks which digit it was.
"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torch_logreg as tl

torch.manual_seed(0)
images, digits = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
train = DataLoader(TensorDataset(images[:1300], digits[:1300]), batch_size=64, shuffle=True)
valid = DataLoader(TensorDataset(images[1300:], digits[1300:]), batch_size=256)

network = nn.Sequential(
    nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 8), nn.ReLU(), nn.Linear(8, 2)
)  # fmt: skip
optimiser = torch.optim.Adam(network.parameters(), lr=1e-2)
for _ in range(15):
    for x, y in train:
        optimiser.zero_grad()
        F.cross_entropy(network(x), y % 2).backward()
        optimiser.step()

probe = tl.probe(network, train, valid, layers=["1", "3", "4"])
print(probe)
print(f"\nThe head, for layer {probe.layer}: {probe.head.linear}")
