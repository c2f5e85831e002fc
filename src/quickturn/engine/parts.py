"""What all of an engine's abilities stand on."""

from functools import cached_property
from typing import TYPE_CHECKING

from quickturn.models.registry import ModelRegistry
from quickturn.routing.router import Router
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import BackgroundLoop

if TYPE_CHECKING:
    from quickturn.runtime.telemetry.monitor import Monitor


class Parts:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._scheduler = Scheduler()
        self._loop = BackgroundLoop()
        try:
            self.models = ModelRegistry(settings, self._scheduler)
            self.routing = Router(self.models)
        except InputError:
            self._loop.close()
            self._scheduler.close()
            raise

    @cached_property
    def monitor(self) -> "Monitor":
        """What a server records its requests with."""
        from quickturn.runtime.telemetry.monitor import Monitor

        monitor = Monitor(self.settings, self._scheduler)
        monitor.on_end = self.routing.experiments.judge
        return monitor
