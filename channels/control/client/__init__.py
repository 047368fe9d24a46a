"""What `turnkeep.client` is built on: requests and subscriptions that outlive a connection."""
