"""Building a bundle and comparing it with the trained model, whatever its target."""
