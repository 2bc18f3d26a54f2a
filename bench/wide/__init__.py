"""The parts of cliffs.py: the wide networks, the single operators and the sweep."""
