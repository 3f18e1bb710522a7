"""Ops of single elements."""
