"""Aggregation methods. x is the global model, y_i a client's trained model and p_i its weight."""
