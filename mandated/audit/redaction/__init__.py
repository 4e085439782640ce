"""Finding every text that quotes a message."""
