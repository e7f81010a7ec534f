"""`twopass filter`."""

from pathlib import Path
from typing import Annotated

import typer

from twopass.cli.terminal import check_outputs, printable
from twopass.core.errors import InputError
from twopass.treefilter import tree_filter
from twopass.treefilter.metrics import METRICS
from twopass.treefilter.tree import DEFAULT_SIGMA


def filter_image(
    image: Annotated[Path, typer.Argument(help="A grey or colour picture.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write.", show_default="NAME.filtered.png, here")
    ] = None,
    sigma: Annotated[float, typer.Option(help="Larger smooths more. Guide values run from 0 to 1.")] = DEFAULT_SIGMA,
    guide: Annotated[Path | None, typer.Option(help="Keep this picture's edges.", show_default="the image")] = None,
    metric: Annotated[str, typer.Option(help=f"Distance between pixels: {', '.join(METRICS)}.")] = "euclidean",
) -> None:
    """Smooth a picture and keep its edges."""
    from twopass.cli import pictures  # The other commands need not load Pillow.

    if output is None:
        output = Path(f"{image.stem}.filtered.png")
        if output.exists():
            raise InputError(f"{output} exists; name it with --output to replace it")
    check_outputs([image, guide], [output])
    pictures.output_format(output)
    picture = pictures.read(image)
    edges = pictures.read(guide) if guide else picture
    if edges.size != picture.size:
        raise InputError(f"the guide is {edges.size} pixels, and the image {picture.size}")
    # What a transparent pixel hides must not bleed into its neighbours.
    visible = None if picture.alpha is None else picture.alpha > 0
    smoothed = tree_filter(picture.pixels, edges.pixels, sigma, metric=metric, mask=visible)
    pictures.write(output, picture._replace(pixels=smoothed.round(out=smoothed).astype(picture.pixels.dtype)))
    print(printable(f"Wrote {output}: {picture.size} pixels, sigma {sigma:g}"))
