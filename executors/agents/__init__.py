"""Starting an agent and talking to it: by lines of JSON, or by the Agent Client Protocol."""
