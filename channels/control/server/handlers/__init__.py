"""What each method does. `dispatch.HANDLERS` lists them."""
