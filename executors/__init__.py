"""Executors run the agent that does a Ticket's work, in a sandbox, and publish its commits."""
