"""The chain engine: one state per step, scored by emissions and transitions."""

from twopass.chain.chain import Chain
from twopass.chain.emissions import EmissionSource

__all__ = ["Chain", "EmissionSource"]
