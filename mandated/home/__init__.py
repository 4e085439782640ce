"""The folder of an installation: its configuration and keys, `init` and `doctor`."""
