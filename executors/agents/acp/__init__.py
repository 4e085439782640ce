"""Runs a Ticket as one conversation with an agent that speaks the Agent Client Protocol."""
