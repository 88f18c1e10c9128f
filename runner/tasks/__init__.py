"""One small file per task; the only place that prints."""
