"""Quotes, edges, stakes and alarms."""
