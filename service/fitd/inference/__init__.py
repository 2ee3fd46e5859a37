"""What can be said of an estimate: its errors, statistics, warnings and predictions."""
