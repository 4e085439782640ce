"""The command line: parse, call inward, render."""
