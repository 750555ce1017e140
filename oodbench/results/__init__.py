"""Records, their store, and every figure computed from them. No torch."""
