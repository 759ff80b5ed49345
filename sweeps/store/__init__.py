"""What has been computed, under content keys, and which sweeps refer to it."""
