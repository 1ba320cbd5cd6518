"""Periodic work that no request triggers."""
