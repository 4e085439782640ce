"""Showing which Decisions would differ under a draft of the policy."""
