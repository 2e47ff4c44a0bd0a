"""Maps and plots of verdicts."""
