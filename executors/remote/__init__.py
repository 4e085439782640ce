"""Turns on other machines. The service offers them through Temporal, and workers run them."""
