"""Results that read well wherever they are shown."""


class Printable:
    """A result that shows its text at a prompt and in a notebook too."""

    def __repr__(self) -> str:
        return str(self)
