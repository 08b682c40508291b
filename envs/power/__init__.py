"""Power control for one IoT device: section III of the FDQN paper (Merakchi et al.)."""
