"""Repairs: one open work order per fixed asset."""
