"""Finding out what a reader sees of a text that someone outside wrote. Start at `visible`."""
