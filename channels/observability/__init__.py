"""For operators: probes, metrics and traces."""
