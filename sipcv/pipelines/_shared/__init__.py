"""Components that all pipelines share: configuration, execution, preprocessing, evaluation and output checks."""
