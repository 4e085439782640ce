"""Checking that a log or an export is intact, and that its Decisions follow the rules."""
