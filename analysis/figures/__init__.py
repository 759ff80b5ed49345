"""Figures. Each series has its own marker as well as its own colour, so grey print loses nothing."""
