"""Routing: whether the local model or a remote one answers each reply and each sentence.

An engine uses none of this unless it has a remote model or an experiment.
"""
