"""Measures Lockstep against PyTorch. Run it with scripts/benchmark."""
