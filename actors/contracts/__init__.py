"""What the other packages agree on. It imports none of them."""
