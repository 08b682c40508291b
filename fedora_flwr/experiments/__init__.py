"""Several methods and seeds on the same episodes: training them, and reporting on stored runs."""
