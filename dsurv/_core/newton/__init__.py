"""Proximal Newton for one penalty, and the Hessian at its fit."""
