"""Imports libraries in a template, and hides that from the sessions that start from it."""
