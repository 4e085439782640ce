"""The way in for anything that has no adapter."""
