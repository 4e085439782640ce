"""The HTTP server: the API, the panel and webhooks."""
