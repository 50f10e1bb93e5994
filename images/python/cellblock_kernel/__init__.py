"""What Cellblock adds to ipykernel inside a sandbox. It is the server's own, not an API."""
