"""Graph drawings and Gantt charts."""
