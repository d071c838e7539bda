"""Users' text in a CSV file."""


def as_cell(text: str) -> str:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.lstrip(" ").startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula else text
