"""What does a Ticket's work, and the walls around it."""
