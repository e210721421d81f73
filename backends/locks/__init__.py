"""Lock strategies. Start with `interface.py`."""
