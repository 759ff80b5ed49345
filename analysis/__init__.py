"""From a sweep's MLflow records to a decision: statistics, figures and the report."""
