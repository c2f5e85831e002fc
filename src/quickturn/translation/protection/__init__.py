"""Brings glossary terms, links, ids and numbers through a model that might change them.

- `spans` finds the links, ids and the like in any text; `numbers` finds and compares numbers.
- `masks` adds the glossary's terms to those, hides them from the model behind stand-ins, and puts
  them back in its output. Start there.
- `names` finds people, streets and codes, which need the language to be told from words.
- `meaning` and `negation` check what an output says, with the words in `times` and `units`.
- `labels` holds the vote on one or two words, and `inflection` finds a term in a model's wording.
- `retries` asks the model, and asks again in safer ways when its output fails a check.
"""
