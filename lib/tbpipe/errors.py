"""The exception for invalid user input."""


class InputError(Exception):
    """An error that the user can correct. The message names the file, the cause and the remedy."""
