"""Photo triage: train, score, evaluate and review."""
