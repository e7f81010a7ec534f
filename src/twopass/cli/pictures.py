"""Picture files, through Pillow."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from twopass.core.checks import Array
from twopass.core.errors import InputError
from twopass.core.files import write_atomically

_SETTINGS: dict[str, dict[str, Any]] = {
    # The default level takes many times as long as the filter, for a file a few percent smaller.
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True},
    "TIFF": {},
}


class Picture(NamedTuple):
    """`pixels` is unsigned, grey [H, W] or RGB [H, W, 3]. `details` are its colour profile and resolution."""

    pixels: Array
    alpha: Array | None
    details: dict[str, Any]

    @property
    def size(self) -> str:
        return f"{self.pixels.shape[1]} x {self.pixels.shape[0]}"


def read(path: Path) -> Picture:
    """The picture, upright. One that could only be read with a loss is refused."""
    try:
        with Image.open(path) as image:
            # A phone's MPO file is one photo and its previews.
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise ValueError("it has several frames, and only single pictures are supported")
            deep = image.mode.startswith("I;16")
            if image.mode in ("I", "F") or (not deep and any(";16" in str(tile.args) for tile in image.tile)):
                raise ValueError(
                    "only 8-bit pictures and 16-bit grey ones are supported; tp.tree_filter takes any array"
                )
            upright = ImageOps.exif_transpose(image)
            details: dict[str, Any] = {
                key: image.info[key] for key in ("icc_profile", "dpi") if key in image.info and image.mode != "CMYK"
            }
            if deep:
                return Picture(np.asarray(upright).astype(np.uint16), None, details)
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            if not image.has_transparency_data:
                return Picture(np.asarray(upright.convert(mode)), None, details)
            layers = upright.convert(mode + "A")
            return Picture(np.asarray(layers.convert(mode)), np.asarray(layers.getchannel("A")), details)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def output_format(path: Path) -> str:
    suffixes = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in one of {', '.join(suffixes)}")
    return suffixes[path.suffix.lower()]


def write(path: Path, picture: Picture) -> None:
    kind = output_format(path)
    if (picture.pixels.itemsize > 1 and kind in ("JPEG", "WEBP")) or (picture.alpha is not None and kind == "JPEG"):
        raise InputError(f"cannot write {path}: {kind} would lose this picture's depth or transparency; use .png")
    image = Image.fromarray(picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha]))
    try:
        with write_atomically(path) as file:
            image.save(file, kind, **picture.details, **_SETTINGS[kind])
    except ValueError as error:
        raise InputError(f"cannot write {path}: {error}") from None
