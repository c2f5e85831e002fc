"""What people approved: the translation memory of whole sentences, and glossaries of terms."""

from quickturn.translation.memory.entries import Entry, Glossary
from quickturn.translation.memory.memory import Memory
from quickturn.translation.memory.terms import Terms

__all__ = ["Entry", "Glossary", "Memory", "Terms"]
