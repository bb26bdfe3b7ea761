"""A batch as a picture, or in a model's own format."""
