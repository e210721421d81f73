"""The business rules, in memory, written without the product's code."""
