"""Pure folds of the log, and the tables that hold their results."""
