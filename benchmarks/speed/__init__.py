"""ace-ray beside what a user would do instead."""
