"""The network engine: variables, constraints and weighted features, solved on a cluster tree."""

from twopass.network.distribution import NetworkDistribution
from twopass.network.model import Variable
from twopass.network.network import Network
from twopass.network.samples import Samples

__all__ = ["Network", "NetworkDistribution", "Samples", "Variable"]
