"""The photo model, its concepts and its attributions."""
