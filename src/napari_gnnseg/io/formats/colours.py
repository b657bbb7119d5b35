"""Converting palettes, YCbCr, L*a*b* and CMYK to grey values or RGB."""

import numpy as np

GREY_AND_OPACITY = [0, 0, 0, 1]
"""The channels that make RGBA of a picture with those two."""
_ROUNDING = 2
"""How far an 8-bit palette may be from the ramp that it was made from."""


def from_palette(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Return the picture that ``indices`` make with an (n, 3) 8-bit ``palette``, as grey values or RGB.

    A palette that is a ramp only says how to show the stored values, so they are returned as they are.
    """
    if _is_ramp(palette.astype(float)):
        return indices
    colours = np.take(palette, indices, axis=0, mode="clip")
    is_grey = (colours == colours[..., :1]).all()
    return colours[..., 0] if is_grey else colours


def _is_ramp(palette: np.ndarray) -> bool:
    """Return whether a palette rises in one hue, or runs straight between two colours as an inverted grey does."""
    brightness = palette.sum(axis=1)
    hue = palette[-1] / max(brightness[-1], 1)
    rises_in_one_hue = (np.diff(brightness) >= 0).all() and np.allclose(
        palette, np.outer(brightness, hue), atol=_ROUNDING
    )
    # Any two colours lie on a line, so a short palette proves nothing.
    is_straight = len(palette) >= 256 and np.allclose(
        palette, np.linspace(palette[0], palette[-1], len(palette)), atol=_ROUNDING
    )
    return bool(rises_in_one_hue or is_straight)


def from_ycbcr(samples: np.ndarray, luma: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return RGB of the same dtype, by section 21 of TIFF 6.0.

    ``luma`` has the weights of red, green and blue. ``reference`` has the codes of black and white for each sample.
    """
    top = np.iinfo(samples.dtype).max
    black, white = reference.reshape(3, 2).T
    scale = np.array([top, top // 2, top // 2]) / (white - black)
    y, cb, cr = np.moveaxis((samples - black.astype(np.float32)) * scale.astype(np.float32), -1, 0)
    red = y + cr * (2 - 2 * luma[0])
    blue = y + cb * (2 - 2 * luma[2])
    green = (y - luma[0] * red - luma[2] * blue) / luma[1]
    return np.stack([red, green, blue], axis=-1).round().clip(0, top).astype(samples.dtype)


def from_lab(samples: np.ndarray, *, signed: bool) -> np.ndarray:
    """Return the sRGB of L*a*b* ``samples``, whose a* and b* are either ``signed`` or offset by half their range."""
    from skimage.color import lab2rgb

    if samples.dtype.kind == "f":
        return lab2rgb(samples)
    size = samples.dtype.itemsize
    codes, top = samples.astype(f"u{size}"), 256**size - 1
    lightness = codes[..., :1] * (100 / top)
    chroma = codes[..., 1:].astype(f"i{size}") if signed else codes[..., 1:] - (top + 1) / 2
    lab = np.concatenate([lightness, chroma / 256 ** (size - 1)], axis=-1, dtype=np.float32)
    return (lab2rgb(lab) * top).round().astype(codes.dtype)


def from_cmyk(inks: np.ndarray) -> np.ndarray:
    """Return the RGB of CMYK ``inks``, in the same dtype."""
    top = np.iinfo(inks.dtype).max
    paper = 1 - inks / np.float32(top)
    return (paper[..., :3] * paper[..., 3:] * top).round().astype(inks.dtype)
