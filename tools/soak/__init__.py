"""Endurance: checked streams and churning groups, under kills, outages and loss."""
