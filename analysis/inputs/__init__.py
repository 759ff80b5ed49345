"""Tables that users bring: scores to compare, and latencies from their own device."""
