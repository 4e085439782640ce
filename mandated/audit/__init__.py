"""Questions put to the log: why, is it intact, what if."""
