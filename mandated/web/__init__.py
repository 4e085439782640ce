"""HTTP: parse, call inward, render."""
