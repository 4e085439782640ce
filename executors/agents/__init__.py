"""Drivers that start an agent and talk to it, in lines of JSON or in the Agent Client Protocol."""
