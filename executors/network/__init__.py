"""The sandbox's only way out: a proxy to the allowed hosts and to the agent's model."""
