"""Leaf loops, written once and compiled for each instruction set."""
