"""Console tables, HTML reports and W&B."""
