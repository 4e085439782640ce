"""Explaining why a Ticket was accepted, or why a message started nothing."""
