"""What a person can ask for, and how a command reaches the service."""
