"""Bringing a backup back without serving anything twice."""
