"""Work outside the log: replies, turns and publishing."""
