"""Runs a coding agent on requests from GitHub, Gitea, Forgejo and Feishu, and can prove why it acted."""
