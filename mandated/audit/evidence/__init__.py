"""The evidence pack: a period's changes and the log that proves them, in one signed zip file."""
