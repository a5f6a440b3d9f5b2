"""A stand-in for a GPU, on a machine without one.

Its tensors are CPU tensors whose storage is marked. They report the other device, and mixing them
with unmarked ones raises, as it would for real. It checks where tensors go, and nothing of speed.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

# These take their later arguments from either device.
MIXING = {"__getitem__", "__setitem__", "copy_", "expand_as", "view_as", "__set__"}
MIXING |= {"_has_compatible_shallow_copy_type", "grad"}
MOVING = {"to", "cpu", "cuda", "as_tensor", "asarray"}


def storage_of(tensor):
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.detach().values()
    return tensor.untyped_storage()


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from tensors_in(value)


class StandIn(TorchFunctionMode):
    def __init__(self, kind):
        self.device = torch.device(kind, 0)

    def holds(self, tensor):
        return hasattr(storage_of(tensor), "is_on_a_stand_in")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
            if name in ("device", "is_cuda", "is_cpu") and self.holds(args[0]):
                is_cuda = self.device.type == "cuda"
                return {"device": self.device, "is_cuda": is_cuda, "is_cpu": False}[name]
        if name in ("shape", "dtype", "ndim", "dim", "numel", "__len__", "device", "is_cpu"):
            return function(*args, **kwargs)
        tensors = [*tensors_in(args), *tensors_in(kwargs.values())]
        here = [self.holds(tensor) for tensor in tensors]

        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("numpy", "__array__") and here[0] and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if name in MOVING and isinstance(args[0], torch.Tensor):
            return self.move(name, args[0], args[1:], kwargs)

        is_here = any(here)
        if name in MIXING:
            if name in ("__getitem__", "__setitem__") and is_here and not here[0]:
                if any(h and t.ndim for h, t in zip(here, tensors)):
                    raise RuntimeError(f"{name} of a CPU tensor by one on {self.device}")
            is_here = here[-1] if name == "__set__" else here[0]
        elif is_here and any(not h and t.ndim for h, t in zip(here, tensors)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if kwargs.get("device") is not None:
            is_here, kwargs["device"] = self.is_named_by(kwargs["device"]), "cpu"
        if generator := kwargs.get("generator"):
            if is_here != getattr(generator, "is_a_stand_in", False):
                raise RuntimeError(f"{name}: the generator is on another device")
        if dtype := kwargs.pop("out_dtype", None):
            args = [operand.to(dtype) for operand in args]
        result = function(*args, **kwargs)
        return self.mark(result, but=tensors) if is_here else result

    def move(self, name, tensor, args, kwargs):
        wanted, dtype = self.holds(tensor), kwargs.get("dtype")
        for given in *args, kwargs.get("device"), name * (name in ("cpu", "cuda")):
            if isinstance(given, torch.Tensor):
                wanted, dtype = self.holds(given), given.dtype
            elif isinstance(given, torch.dtype):
                dtype = given
            elif isinstance(given, str | torch.device) and given:
                wanted = self.is_named_by(given)
        copy = bool(kwargs.get("copy")) or wanted != self.holds(tensor)
        if self.holds(tensor) and dtype == torch.float64 and self.device.type == "mps":
            raise TypeError("Cannot convert a MPS Tensor to float64")
        moved = tensor.to(dtype or tensor.dtype, copy=copy)
        return self.mark(moved) if wanted else moved

    def is_named_by(self, device):
        return torch.device(device).type == self.device.type

    def mark(self, result, but=()):
        for leaf in tensors_in([result]):
            if not any(leaf is tensor for tensor in but):
                if leaf.dtype == torch.float64 and self.device.type == "mps":
                    raise TypeError("the MPS framework doesn't support float64")
                storage_of(leaf).is_on_a_stand_in = True
        return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_a_stand_in = torch.device(device).type != "cpu"
        return generator

    def __init__(self, device="cpu"):
        pass


@contextmanager
def standing_in(kind):
    """For "cuda" or "mps"."""
    card = SimpleNamespace(total_memory=2**34, multi_processor_count=2)
    answers = {
        "device_count": 1,
        "get_device_properties": card,
        "mem_get_info": (2**33, 2**34),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "device_of": nullcontext(),
        "_lazy_init": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items() if kind == "cuda" else ():
            stack.enter_context(mock.patch(f"torch.cuda.{name}", return_value=answer))
        stack.enter_context(mock.patch("torch.Generator", Generator))
        yield stack.enter_context(StandIn(kind))
