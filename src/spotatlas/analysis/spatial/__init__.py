"""The analyses that use the spots' coordinates."""
