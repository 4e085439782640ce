"""The sandbox that a Ticket's programs run in, and the limits on them."""
