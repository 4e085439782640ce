"""A Ticket's life: its messages, turns, replies and pull request."""
