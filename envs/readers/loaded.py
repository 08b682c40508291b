"""The result of reading one application."""

from dataclasses import dataclass

from envs.model.application import Application


@dataclass(frozen=True)
class LoadedApplication:
    application: Application
    format: str
    notes: tuple[str, ...] = ()  # the units assumed, any scaling, anything reinterpreted
    # False where neither the file nor the settings give a unit.
    cycles_known: bool = True
    bytes_known: bool = True

    @property
    def tasks(self) -> int:
        return len(self.application.tasks)

    @property
    def dependencies(self) -> int:
        """Distinct pairs of tasks, whether stated or implied by a data item."""
        return len(self.application.dependencies)
