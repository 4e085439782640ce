"""Sources bring messages in from outside systems, and their Channels send replies back."""
