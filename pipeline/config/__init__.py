"""The settings: declaring, reading, checking and resolving them."""
