"""Lookups, scatters, searches and sorts."""
