"""Helpers for the tests of file readers."""

import re

REPLACEMENTS = ["", "-1", "NaN", "1e999", "null", "true", "[]", "{}", '"', "<", "}", "é", "\x01"]
REPLACEMENTS += ["t1", "\n", "9" * 30, "1e308", "²", '""', "[[]]"]


def get_cycles(loaded):
    return {task.name: task.cycles for task in loaded.application.tasks}


def get_sizes(loaded):
    return {item.name: item.size_bytes for item in loaded.application.items}


def mutate_text(rng, text):
    """Replace one token with a special value, or with another token of the text."""
    tokens = re.findall(r'"[^"]*"|[\w.]+|\s+|.', text, re.DOTALL)
    tokens[rng.randrange(len(tokens))] = rng.choice([rng.choice(REPLACEMENTS), rng.choice(tokens)])
    return "".join(tokens)
