"""What one client may use. docs/serve.md states each of these."""

REQUEST_BYTES = 4 << 20
QUEUE_REQUESTS = 1024
QUEUE_BYTES = 64 << 20
CONVERSATIONS_IN_MEMORY = 1024
HTTP_SESSIONS = 1024
APPROVAL_SECONDS = 600.0


# Of two or more clients, none can take all 32 containers of a default sandbox with these two.
def running(clients: int) -> int:
    return max(4, 32 // clients)


def kept_sandboxes(clients: int) -> int:
    return max(2, 24 // clients)
