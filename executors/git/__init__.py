"""The host's copy of a repository, and checking and pushing an agent's commits."""
