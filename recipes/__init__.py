"""Training recipes of the bundled models. ``make models`` runs this package, which is not installed."""
