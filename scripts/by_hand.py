"""Logistic regression on two rows, small enough to follow with a pencil."""

import torch

import torch_logreg as tl

X = torch.tensor([[1.0, 0.4, 0.8], [0.7, 1.0, 1.0]])
y = torch.tensor([1, 0])
new_row = torch.tensor([0.2, 0.8, 1.0])  # a positive, which looks more like the negative
start = torch.tensor([[1.0, 0.1, 0.1]]), torch.tensor([-0.85])


def show(values: torch.Tensor) -> str:
    return " ".join(f"{value:.3f}" for value in values.flatten().tolist())


head = tl.LogisticRegression(in_features=3)
head.linear.load_state_dict({"weight": start[0], "bias": start[1]})
print("log-odds:", show(head(X)))
print("probabilities:", show(head.predict_proba(X)[:, 1]))
print("classes at threshold 0.5:", head.predict(X).tolist())
print("classes at threshold 0.55:", head.predict(X, threshold=0.55).tolist())

# The rows can be separated, so larger weights always fit better and nothing stops them growing.
# A penalty does, and leaves the model less sure of itself where it is wrong.
runs = {f"no penalty, {steps} steps": {"alpha": 0, "max_iter": steps} for steps in (10, 100, 1000)}
runs["L2"] = {"alpha": 0.1}
runs["L1"] = {"alpha": 0.1, "l1_ratio": 1}
print(f"\n{'':<24}{'weights':<24}{'size':<8}{'classes':<10}loss on the new row")
for name, options in runs.items():
    head.fit(X, y, solver="gd", init=start, standardize=False, **options)
    weights, loss = head.linear.weight, head.loss(new_row, torch.tensor(1))
    classes = str(head.predict(X).tolist())
    print(f"{name:<24}{show(weights):<24}{show(weights.norm()):<8}{classes:<10}{show(loss)}")
