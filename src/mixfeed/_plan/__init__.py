"""Step -> (part, index, draw key), by integer arithmetic. Knows nothing of files, pixels or torch."""
