"""What people approved (the memory and glossaries), and what the models said lately."""

from quickturn.translation.memory.entries import Entry, Glossary
from quickturn.translation.memory.memory import Memory
from quickturn.translation.memory.terms import TermMatch, Terms

__all__ = ["Entry", "Glossary", "Match", "Memory", "Terms"]
