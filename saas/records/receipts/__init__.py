"""Receipts: the tallied goods that putaways shelve."""
