"""Networks, and how they select actions."""
