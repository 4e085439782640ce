"""The running service. The domain's rules are in the Engine, not here."""
