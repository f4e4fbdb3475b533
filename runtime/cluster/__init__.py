"""One board across machines, on NATS JetStream. Only `settings` may be imported without nats-py."""
