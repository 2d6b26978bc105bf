"""Results that read well wherever they are shown."""

from kappastar.results.spelling import legible


class Printable:
    """A result that shows its text at a prompt and in a notebook too, in any encoding."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        legible(cls)

    def __repr__(self) -> str:
        return str(self)
