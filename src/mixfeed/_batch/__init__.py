"""One job to one batch: read, transform, render and collate, with retries and substitutes."""
