"""Rows as lines of text."""
