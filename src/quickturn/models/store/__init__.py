"""The catalog, and the cache that its models are downloaded and built into."""

from quickturn.models.store import catalog, choice
from quickturn.models.store.catalog import JOBS, SelfCheck
from quickturn.models.store.model_store import ModelStore

Job = catalog.Job
Entry = catalog.Entry
Choice = choice.Choice

__all__ = ["JOBS", "ModelStore", "SelfCheck"]
