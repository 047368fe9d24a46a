"""`overload`: what bursts, large things and repeated crashes cost."""
