"""Wires the parts together and keeps them running. It holds no domain rule."""
