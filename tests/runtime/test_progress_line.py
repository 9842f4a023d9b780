import io
import re

import pytest

from spotatlas.runtime import progress_line
from spotatlas.runtime.progress_line import ProgressLine


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(stream, monkeypatch, moments):
    """Each moment is the seconds since the start, the running jobs' logs, and how many of two jobs have finished."""
    line = ProgressLine(stream)
    for seconds, logs, n_finished in moments:
        monkeypatch.setattr(progress_line.time, "monotonic", lambda seconds=seconds: seconds)
        line.show("fit_chunk", logs, n_finished, 2)
    line.clear()
    return stream.getvalue()


def test_the_bar_never_goes_back_when_a_fit_revises_its_steps(monkeypatch):
    moments = [
        (0, [""], 0),
        (10, ["Step 10 of about 100, loss\nStep 50 of about 100, loss"], 0),
        (20, ["Step 60 of about 300, loss"], 0),
        (30, ["Step 150 of 300, loss"], 1),
    ]
    text = shown(Terminal(), monkeypatch, moments)
    assert re.findall(r"(\d+)%", text) == ["25", "25", "75"]
    assert "\n" not in text
    assert text.endswith("\r\x1b[K")


@pytest.mark.parametrize(("seconds", "n_lines"), [(299, 0), (1000, 3)])
def test_a_file_gets_a_plain_line_every_five_minutes(monkeypatch, seconds, n_lines):
    text = shown(io.StringIO(), monkeypatch, [(second, ["Step 1 of 2"], 0) for second in range(seconds)])
    assert text.count("fit_chunk:  25%") == text.count("\n") == n_lines
    assert not re.search("[\r\x1b]", text)
