"""`/api/...`: the commands, over HTTP."""
