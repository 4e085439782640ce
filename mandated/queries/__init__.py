"""One module for each question that users can ask, with its filter and its typed answer."""
