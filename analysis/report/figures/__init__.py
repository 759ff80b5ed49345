"""Figures. Each series has a marker as well as a colour, so grey print loses nothing."""
