"""Linear probe, then fine-tuning, of a small pretrained text model. It needs transformers.

Usage: probe_then_fine_tune.py TRAIN.csv TEST.csv, each with a sentence and then a label in a row.

A random head sends large, meaningless gradients into the backbone. One that is fitted first does
not, so fine-tuning starts from the probe's accuracy and goes on from there.
"""

import sys

import polars as pl
import torch
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

import torch_logreg as tl

NAME = "sentence-transformers/all-MiniLM-L6-v2"
torch.manual_seed(0)
tokenizer, backbone = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
train_rows, test_rows = (pl.read_csv(path).rows() for path in sys.argv[1:3])
classes = sorted({label for _, label in train_rows + test_rows})


def collate(rows: list[tuple[str, str]]) -> dict[str, torch.Tensor]:
    batch = tokenizer(
        [text for text, _ in rows], padding=True, truncation=True, return_tensors="pt"
    )
    return {**batch, "labels": torch.tensor([classes.index(label) for _, label in rows])}


def features(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The mean over tokens, as the probe pools them."""
    mask = batch["attention_mask"]
    tokens = backbone(batch["input_ids"], attention_mask=mask).last_hidden_state
    return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@torch.no_grad()
def report(stage: str) -> None:
    backbone.eval()
    right = torch.cat([head.predict(features(batch)) == batch["labels"] for batch in test])
    print(f"{stage}: test accuracy {right.float().mean():.4f}")


train = DataLoader(train_rows, batch_size=32, shuffle=True, collate_fn=collate)
test = DataLoader(test_rows, batch_size=128, collate_fn=collate)

# 1. Fit the head exactly, on frozen features. Folds of the training rows choose its ridge.
head = tl.probe(backbone, train, pool="mean").head
report("Linear probe")

# 2. Train everything together for one epoch, at a rate that falls to zero.
optimiser = torch.optim.AdamW([*backbone.parameters(), *head.parameters()], lr=3e-5)
schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(train))
backbone.train()
for batch in train:
    optimiser.zero_grad()
    (head.loss(features(batch), batch["labels"]) + head.penalty()).backward()
    optimiser.step()
    schedule.step()
report("Fine-tuned")
