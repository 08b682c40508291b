"""A site's buffers and files."""
