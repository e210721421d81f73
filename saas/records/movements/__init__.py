"""Movements: picks, moves and counts, each of which changes the stock once."""
