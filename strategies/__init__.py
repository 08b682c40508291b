"""What runs at the server: the protocol, aggregators, transports and the Flower strategy."""
