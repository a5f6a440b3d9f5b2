"""How far each of a run's fits has come, so that a killed run can carry on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import Tensor

State = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """Named tensors. Each fit has a part of its own, `within` the run's."""

    changed: Callable[[State], None] | None = None  # given the whole run's state
    state: State = field(default_factory=dict)
    prefix: str = ""

    def within(self, name: str) -> "Checkpoint":
        return replace(self, prefix=f"{self.prefix}{name}/")

    def read(self) -> State:
        start = len(self.prefix)
        own = (key for key in self.state if key.startswith(self.prefix))
        return {key[start:]: self.state[key] for key in own if "/" not in key[start:]}

    def write(self, **tensors: Tensor) -> None:
        """In the place of all that this part held."""
        if self.changed is None:
            return
        for key in [key for key in self.state if key.startswith(self.prefix)]:
            del self.state[key]
        self.state.update({self.prefix + name: tensor for name, tensor in tensors.items()})
        self.changed(self.state)


NO_CHECKPOINT = Checkpoint()
