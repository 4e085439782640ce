"""The pages. They only read: what changes something is a call of the API, made by the page's script."""
