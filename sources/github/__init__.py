"""GitHub as a Source: webhooks and polling in, comments and pull requests out."""
