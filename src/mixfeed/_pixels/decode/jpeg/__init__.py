"""The fast way through an ordinary JPEG: libjpeg-turbo, given as little of the file as a crop needs."""

from mixfeed._pixels.decode.jpeg.decoder import Jpeg
from mixfeed._pixels.decode.jpeg.marks import NO_MARKS, Marks

__all__ = ["NO_MARKS", "Jpeg", "Marks"]
