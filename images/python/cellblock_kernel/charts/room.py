"""Bounds a chart's size, and with that the work of reading it."""

from .. import masking

MAX_BYTES = 1 << 20
_NUMBER_BYTES = 21  # Typical of a float with all its digits, and what goes around it.
_MAX_TEXT = 500


class TooLarge(Exception):
    pass


class Room:
    def __init__(self) -> None:
        self._left = MAX_BYTES

    def check_numbers(self, count: int) -> None:
        if count * _NUMBER_BYTES > self._left:
            raise TooLarge

    def take_numbers(self, count: int) -> None:
        self.take(count * _NUMBER_BYTES)

    def take(self, size: int) -> None:
        if size > self._left:
            raise TooLarge
        self._left -= size

    def text(self, text: str) -> str:
        text = self.title(text)
        self.take(len(text.encode()) + 3)
        return text

    @staticmethod
    def title(text: str) -> str:
        """A text that takes no room, as there are few of its kind."""
        return masking.label(text, _MAX_TEXT)
