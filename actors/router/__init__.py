"""The group router: directory, topologies, the fan-out bound, threads and notices."""
