"""Text that stays text in a spreadsheet."""


def safe_cell(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula.

    The CSV writer must still quote the cell.

    >>> safe_cell("=1+1"), safe_cell("pump-7")
    ("'=1+1", 'pump-7')
    """
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
