"""For operators: logs, probes, metrics and traces."""
