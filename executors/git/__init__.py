"""Git: the host's mirror of a repository, the Ticket's clone, and checking and pushing the agent's commits."""
