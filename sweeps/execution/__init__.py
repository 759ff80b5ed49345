"""Running a plan: on Ray and beside it, with progress and records."""
