"""Adapting a model to labelled images."""
