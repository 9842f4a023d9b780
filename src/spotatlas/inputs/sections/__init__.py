"""Sections in any format become one store of checked counts."""
