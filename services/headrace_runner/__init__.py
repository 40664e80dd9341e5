"""The runner: stateless. It executes attempts in worker processes and reports on them."""
