"""Cutting an axis into pieces."""


def even_parts(size: int, most: int) -> tuple[int, int]:
    """The fewest equal parts of at most `most` that cover `size`: how many, and how long."""
    count = -(-size // most)
    return count, -(-size // count)
