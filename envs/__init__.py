"""Task graphs, simulators, Gymnasium environments, heuristics and search."""
