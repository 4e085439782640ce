"""What can be said, and where it is kept."""
