"""Alert rules, built from the metric catalogue."""
