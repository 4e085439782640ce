"""The sandbox's only network access: a proxy to the allowed hosts and to the agent's model."""
