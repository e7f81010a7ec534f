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
            deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
            if image.has_transparency_data if deep else image.mode in ("I", "F") or _has_deep_colour(image):
                raise ValueError("only 8-bit pictures and opaque 16-bit grey ones are supported")
            upright = ImageOps.exif_transpose(image)
            details: dict[str, Any] = {}
            if image.info.get("icc_profile") and image.mode != "CMYK":
                details["icc_profile"] = image.info["icc_profile"]
            # A TIFF without a resolution reads as 1 or NaN.
            if all(dots > 1 for dots in image.info.get("dpi", [0])):
                details["dpi"] = image.info["dpi"][:: 1 if upright.size == image.size else -1]
            if deep:
                return Picture(np.asarray(upright).astype(np.uint16), None, details)
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            if not image.has_transparency_data:
                return Picture(np.asarray(upright.convert(mode)), None, details)
            layers = upright.convert(mode + "A")
            return Picture(np.asarray(layers.convert(mode)), np.asarray(layers.getchannel("A")), details)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _has_deep_colour(image: Any) -> bool:
    """Whether Pillow would reduce the file's samples to 8 bits without saying so."""
    decoder, _, _, arguments = image.tile[0] if image.tile else ("", 0, 0, "")
    return ";16" in str(arguments) or (
        decoder.startswith("ppm") and isinstance(arguments, tuple) and arguments[-1] > 255
    )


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
