"""The routers that judge admitted Triggers, and the texts that models read."""
