"""The ways to resample and to pad, numbered as the core numbers them."""

# A filter is named by its radius, in output pixels.
NEAREST = 0
BILINEAR = 1
BICUBIC = 2
LANCZOS = 3

FILTERS = {"nearest": NEAREST, "nearest-exact": NEAREST, "bilinear": BILINEAR, "bicubic": BICUBIC, "lanczos": LANCZOS}
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
