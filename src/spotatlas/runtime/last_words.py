"""The console's last words after a run that succeeded: what to open, and the verdict."""

from pathlib import Path

from spotatlas.core.files import read_json


class LastWords:
    """Made before any job runs. It speaks only of pages that this run wrote: an older one may be of other inputs."""

    def __init__(self, *, report: str, qc: str, pilot: str) -> None:
        self._report, self._qc, self._pilot = Path(report), qc, Path(pilot)
        self._times_before = self._times()

    def lines(self) -> list[str]:
        new = [page for page, time in self._times().items() if time != self._times_before.get(page)]
        return [f"Open {page}. {self._verdict()}" if page == self._report else f"Open {page}." for page in new]

    def _times(self) -> dict[Path, int]:
        return {page: page.stat().st_mtime_ns for page in (self._report, self._pilot) if page.exists()}

    def _verdict(self) -> str:
        checks = read_json(self._qc)["checks"]
        flagged = [f"{check['title']} ({check['status']})" for check in checks if check["status"] in ("warn", "fail")]
        unmeasured = [check["title"] for check in checks if check["status"] == "not_measured"]
        passed = "Every check that could be measured passed." if unmeasured else "Every check passed."
        found = f"Read these checks first: {', '.join(flagged)}." if flagged else passed
        return f"{found} Not measured: {', '.join(unmeasured)}." if unmeasured else found
