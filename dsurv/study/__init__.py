"""Simulation studies: their definition, running, storage and summaries."""
