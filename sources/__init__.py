"""Where Triggers come from and, as Channels, where replies go."""
