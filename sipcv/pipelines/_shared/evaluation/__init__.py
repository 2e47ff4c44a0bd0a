"""Data splits, cross-validation and the evaluation report."""
