"""Gitea and Forgejo as a Source. The rest is in `sources.forge`."""
