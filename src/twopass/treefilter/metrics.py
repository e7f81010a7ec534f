"""Distances between neighbouring pixels, under SciPy's names."""

from dataclasses import dataclass

from twopass.core.checks import Array
from twopass.core.compile import kernel, unsigned
from twopass.core.static import Static

METRICS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev")


@dataclass(frozen=True)
class Metric(Static):
    """`channels` is 0 when there are too many to be worth fixing at compile time."""

    squares: bool
    largest: bool
    channels: int

    @classmethod
    def named(cls, name: str, channels: int) -> "Metric":
        return cls(name.endswith("euclidean"), name == "chebyshev", channels if channels <= 4 else 0)


@kernel
def measure(metric: Metric, here: Array, there: Array, channels: int, scale: float, out: Array) -> None:
    """out[i] orders pixel i's distance between two flat images: for "euclidean" it is the square."""
    channels = metric.channels if metric.channels else channels
    real = out.dtype.type
    for pixel in range(len(out)):
        total = real(0)
        for channel in range(channels):
            index = unsigned(pixel * channels + channel)
            gap = abs(real(here[index]) * real(scale) - real(there[index]) * real(scale))
            if metric.largest:
                total = gap if gap > total else total
            else:
                total += gap * gap if metric.squares else gap
        out[pixel] = total
