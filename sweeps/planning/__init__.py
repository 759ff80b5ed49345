"""From a spec and the store to the stages of a sweep."""
