"""The route classifier for true-colour imagery."""
