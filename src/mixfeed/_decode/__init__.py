"""From a file's bytes to the pixels of a region, and the decoded cache. Knows nothing of datasets or randomness."""
