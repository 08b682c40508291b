"""What a site trains on."""
