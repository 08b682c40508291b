"""A module per command, holding a function or a Typer group of its own name.

Each imports what it needs only when it runs, so that --help is quick.
"""
