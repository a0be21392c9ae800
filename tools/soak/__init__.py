"""Endurance: checked streams and churning groups, under several faults at once."""
