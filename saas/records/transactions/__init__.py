"""Payment transactions: one per store, order and tender."""
