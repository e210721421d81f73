"""Putaways: tallied goods are shelved once."""
