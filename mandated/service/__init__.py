"""The running service. It holds no domain rule."""
