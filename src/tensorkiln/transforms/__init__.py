"""Passes that serve every back end."""
