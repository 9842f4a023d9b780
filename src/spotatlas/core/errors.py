"""Failures that the user can mend. They are shown as a message, never as a traceback."""


class UserError(Exception):
    """One or more problems, each of which names the file, the cause and the cure."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n".join([f"{len(self.problems)} problems:", *(f"  - {problem}" for problem in self.problems)])
