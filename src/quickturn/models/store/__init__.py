"""The catalog, and the cache that its models are downloaded and built into."""

from quickturn.models.store import catalog, selection
from quickturn.models.store.catalog import JOBS, SelfCheck
from quickturn.models.store.model_store import ModelStore

ModelJob = catalog.ModelJob
CatalogEntry = catalog.CatalogEntry
ChosenModel = selection.ChosenModel

__all__ = ["JOBS", "ModelStore", "SelfCheck"]
