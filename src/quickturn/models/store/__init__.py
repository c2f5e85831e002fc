"""The model store: the catalog, and the cache that models are downloaded and built into.

Start at `model_store.py`. Finding a cached model imports no model runtime and no HTTP client.
"""

from quickturn.models.store.catalog import JOBS, CatalogEntry, ModelJob, SelfCheck
from quickturn.models.store.model_store import ModelStore
from quickturn.models.store.selection import ChosenModel

__all__ = ["JOBS", "CatalogEntry", "ChosenModel", "ModelJob", "ModelStore", "SelfCheck"]
