"""What a user may import. docs/python.md describes it."""

from spotatlas.api.results import expression_by_type, read_section

__all__ = ["expression_by_type", "read_section"]
