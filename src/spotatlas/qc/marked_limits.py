"""The limits that the report marks in its tables."""

from spotatlas.qc.checks.background import BACKGROUND
from spotatlas.qc.checks.flat_types import MAP_CONTRAST
from spotatlas.qc.checks.markers import MARKER_R
from spotatlas.qc.checks.self_test_recovery import RECOVERY_R
from spotatlas.qc.checks.similar_types import TYPE_DISTANCE

__all__ = ["BACKGROUND", "MAP_CONTRAST", "MARKER_R", "RECOVERY_R", "TYPE_DISTANCE"]
