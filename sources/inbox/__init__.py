"""A generic Source that reads JSON lines, for any system that has no Source of its own."""
