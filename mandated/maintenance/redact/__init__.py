"""Erasing messages from the log and the home's files."""
