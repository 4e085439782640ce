"""The HTTP client and the proxy settings that Sources, Executors and the service share."""
