"""From a sweep's records to its candidates, their costs and a recommendation."""
