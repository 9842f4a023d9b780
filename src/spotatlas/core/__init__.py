"""Errors, units, files and tables: what every stage needs, and nothing about biology."""
