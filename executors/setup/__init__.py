"""Runs the `setup` command, and lets Tickets that start from the same commit reuse what it made."""
