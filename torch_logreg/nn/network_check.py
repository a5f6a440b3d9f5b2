"""The gradients that really flow through a network that ends in a head, by its own `forward`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting_device
from torch_logreg.data.rows import Block
from torch_logreg.data.soft_labels import as_shares
from torch_logreg.fitting.problem import weigh_classes
from torch_logreg.inference.gradient_check import BACKBONE_TOLERANCE, Comparison, relative_error
from torch_logreg.nn.extraction import arguments_for
from torch_logreg.nn.head_derivatives import coefficients_of
from torch_logreg.nn.module import Classifier, GeneralizedLinearModel

# A backbone may have kinks, which want a short step, or parts in float32, which want a long one.
_STEPS = 1e-5, 1e-7, 1e-3


class Network:
    """A float64 copy in eval mode, on the inputs given. The user's own is not touched."""

    def __init__(self, model: nn.Module, X: Any) -> None:
        if not any(isinstance(module, GeneralizedLinearModel) for module in model.modules()):
            raise InputError(f"This {type(model).__name__} holds no torch_logreg head to check.")
        where = fitting_device(next(model.parameters()).device)
        self.model = _copy_of(model).to(where).double().eval()
        for layer in self.model.modules():  # its forward may cast to float32 on the way
            if next(layer.parameters(recurse=False), None) is not None:
                layer.register_forward_pre_hook(_in_float64)
        arguments, named = arguments_for(self.model, X, where)
        self._inputs = [*map(_precise, arguments)], {k: _precise(v) for k, v in named.items()}
        self.head, self.features, _ = self._run()

    def comparisons(self, block: Block, rows: Tensor, seed: int) -> Iterator[Comparison]:
        """`block` has the targets of these `rows` of the flattened features."""
        head, generator = self.head.requires_grad_(), torch.Generator().manual_seed(seed)

        def loss(features: Tensor) -> Tensor:
            y = block.y[:, 0] if head.out_features == 1 or block.y.shape[1] == 1 else block.y
            strata: Any = {} if block.stratum is None else {"strata": block.stratum}
            x = features.reshape(-1, features.shape[-1])[rows]
            return head.loss(x, y, block.weight, **strata)

        x, terms = self.features.detach().double().requires_grad_(), list[Tensor]()
        with head.linear.register_forward_pre_hook(lambda _, given: terms.append(given[0])):
            value = loss(x)
        used = terms[-1] if terms else x
        own = list(head.linear.parameters())
        *by_parameter, by_term, by_feature = _gradients(value, [*own, used, x])
        if not terms:  # it reads its weights without calling its linear layer
            used, by_term = (t.reshape(-1, x.shape[-1])[rows] for t in (x, by_term))

        theta, used = coefficients_of(head, x.device), used.detach()
        z, sizes = used @ theta[:, :-1].T + theta[:, -1], used.abs().amax(0)
        residual, reach = _residual(head, z, block), float(z.abs().max())
        analytic = [residual.T @ used, residual.sum(0)][: len(own)]
        floor = 1e-3 * float(residual.abs().sum() * sizes.max().clamp_min(1))
        error = relative_error(_flat(analytic), _flat(by_parameter), floor)
        # Each moves a logit by about one.
        units = [torch.where(sizes > 0, 1 / sizes, 1.0), torch.ones_like(sizes[0])]
        slopes = _against_differences(lambda: loss(x), own, by_parameter, units, generator)
        yield Comparison("forward", "head", reach, error, slopes)

        error = relative_error(residual @ theta[:, :-1], by_term, 1e-300)
        unit = _size(x)
        if head.polynomial is None:
            unit = unit.minimum(1 / theta[:, :-1].abs().amax(0))
        slopes = _against_differences(lambda: loss(x), [x], [by_feature], [unit], generator)
        yield Comparison("forward", "features", reach, error, slopes)

        def through(
            quantity: str, value: Callable[[], Tensor], of: Sequence[Tensor], by: Any
        ) -> Comparison:
            slopes = _against_differences(value, of, _gradients(value(), of), by, generator)
            return Comparison("forward", quantity, reach, None, slopes, BACKBONE_TOLERANCE)

        if others := [p for p in self.model.parameters() if p.requires_grad and p not in set(own)]:
            yield through("backbone", lambda: loss(self._run()[1]), others, self._units(others))
        if self.model is not head and (output := self._run()[2]) is not None:
            probe = torch.randn(output.shape, generator=generator).to(output)
            yield through("output", lambda: (probe * self._run()[2]).sum(), own, units)

    def _units(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """How far to move each. An embedding's padding row has no gradient by design."""
        units = {parameter: _size(parameter) for parameter in parameters}
        for layer in self.model.modules():
            if (
                isinstance(layer, nn.Embedding)
                and layer.padding_idx is not None
                and layer.weight in units
            ):
                units[layer.weight] = units[layer.weight].repeat(len(layer.weight), 1)
                units[layer.weight][layer.padding_idx] = 0
        return list(units.values())

    def _run(self) -> tuple[GeneralizedLinearModel, Tensor, Any]:
        """The last head that is called, what it is given, and the output if that is of floats."""
        calls: list[Any] = []

        def note(head: nn.Module, given: Any, named: Mapping[str, Any]) -> None:
            calls.append((head, next(iter([*given, *named.values()]))))

        heads = (m for m in self.model.modules() if isinstance(m, GeneralizedLinearModel))
        hooks = [head.register_forward_pre_hook(note, with_kwargs=True) for head in heads]
        output = self.model(*self._inputs[0], **self._inputs[1])
        for hook in hooks:
            hook.remove()
        if not calls:
            raise InputError(f"This {type(self.model).__name__} never calls its head.")
        output = getattr(output, "logits", output)
        is_of_floats = torch.is_tensor(output) and output.is_floating_point()
        head, features = calls[-1]
        return head, features, output if is_of_floats else None


def _residual(head: GeneralizedLinearModel, z: Tensor, block: Block) -> Tensor:
    """The derivative of the mean loss in each logit: `p - y`, over the weight of all rows."""
    y, weight = block.y, block.weights
    if isinstance(head, Classifier) and head.multilabel:
        return head.family.residual(z, y) * weight / (weight.sum() * head.num_classes)
    if isinstance(head, Classifier):
        weighted = weigh_classes(head.class_weight, block)
        y, weight = weighted.y, weighted.weights
        y = as_shares(y, head.num_classes) if head.one_vs_rest else y
    return head.fitted_family.residual(z, y).detach() * weight / weight.sum()


def _gradients(value: Tensor, wanted: Sequence[Tensor]) -> list[Tensor]:
    """Zeros where none arrives, as after a `detach`."""
    live = [tensor for tensor in wanted if tensor.requires_grad and value.requires_grad]
    found = torch.autograd.grad(value, live, materialize_grads=True) if live else ()
    by_tensor = dict(zip(live, found))
    return [by_tensor.get(tensor, torch.zeros_like(tensor)) for tensor in wanted]


@torch.no_grad()
def _against_differences(
    loss: Callable[[], Tensor],
    tensors: Sequence[Tensor],
    gradients: Sequence[Tensor],
    units: Sequence[Tensor],
    generator: torch.Generator,
) -> float:
    """The error of the slope along one random direction, in which each moves by its unit."""
    starts = [tensor.clone() for tensor in tensors]
    moves = [
        size * torch.randn(start.shape, generator=generator, dtype=start.dtype).to(start.device)
        for start, size in zip(starts, units)
    ]

    def at(step: float) -> Tensor:
        for tensor, start, move in zip(tensors, starts, moves):
            tensor.copy_(start + step * move)
        return loss()

    terms = [gradient * move for gradient, move in zip(gradients, moves)]
    slope, errors = torch.stack([term.sum() for term in terms]).sum(), []
    # By chance or at a minimum the slope may vanish, so it is also held against its terms' size.
    floor = max(
        float(sum(term.square().sum() for term in terms)) ** 0.5, 1e-4 * float(loss().abs())
    )
    for step in _STEPS:
        errors.append(relative_error(slope, (at(step) - at(-step)) / (2 * step), floor + 1e-300))
        if errors[-1] < 1e-6:
            break
    at(0.0)
    return min(errors)


def _size(tensor: Tensor) -> Tensor:
    size = tensor.detach().square().mean().sqrt()
    return torch.where(size > 0, size, 1e-3)


def _copy_of(model: nn.Module) -> nn.Module:
    """A tensor that a hook computes, as `weight_norm`'s does, cannot be copied with its graph."""
    held = (value for layer in model.modules() for value in vars(layer).values())
    return deepcopy(
        model, {id(t): t.detach() for t in held if torch.is_tensor(t) and not t.is_leaf}
    )


def _in_float64(layer: nn.Module, given: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(v.double() if torch.is_tensor(v) and v.is_floating_point() else v for v in given)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.ravel() for tensor in tensors])


def _precise(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return value.detach().to(torch.float64 if value.is_floating_point() else value.dtype, copy=True)
