"""The `ppo` trainer, and the names that a plugin needs. Importing it does not import torch."""

from typing import TYPE_CHECKING

from creaturegym.trainers.ppo.interface import Adapter, Phase, PpoPlugin

if TYPE_CHECKING:
    from creaturegym.trainers.ppo.autograd import Autograd

__all__ = ["Adapter", "Autograd", "Phase", "PpoPlugin"]


def __getattr__(name: str) -> type[Autograd]:
    """Import `Autograd`, and with it torch, on first access."""
    if name != "Autograd":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from creaturegym.trainers.ppo.autograd import Autograd

    return Autograd
