"""Formatting of users' names and of quantities, for terminals and figures."""

PREFIXES = ("", "k", "M", "G", "T", "P")


def escape_control_characters(text: str) -> str:
    """Escape control characters, which a terminal would interpret."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def truncate_name(name: str, length: int) -> str:
    """Remove the middle, since generated names differ at the end."""
    name = escape_control_characters(name)
    if len(name) <= length:
        return name
    suffix_length = (length - 1) // 2
    return f"{name[: length - 1 - suffix_length]}…{name[len(name) - suffix_length :]}"


def format_quantity(value: float, unit: str) -> str:
    """Three significant digits with an SI prefix: `153 kB`."""
    for prefix in PREFIXES:
        if value < 999.5 or prefix == PREFIXES[-1]:
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}"
