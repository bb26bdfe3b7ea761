"""Decode a window; resample, colour and normalise it into a given buffer. Knows nothing of datasets or randomness."""
