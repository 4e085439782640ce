"""The rules: state and a command in, events out. No I/O and no clock."""
