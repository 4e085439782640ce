"""Runs a coding agent on requests from GitHub and Feishu, and can prove why it acted."""
