"""The append-only log: its events, its storage, and the types that the other packages share."""
