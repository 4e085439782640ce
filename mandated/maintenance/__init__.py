"""Backup, restore, upgrade, move, rebuild and redact."""
