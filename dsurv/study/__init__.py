"""Simulation studies: replicates, their summaries, and the papers' own."""
