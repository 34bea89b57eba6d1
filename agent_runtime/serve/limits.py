"""What one client may use. docs/serve.md states each of these."""

REQUEST_BYTES = 4 << 20
QUEUE_REQUESTS = 1024
QUEUE_BYTES = 64 << 20
CONVERSATIONS_IN_MEMORY = 1024
HTTP_SESSIONS = 1024
APPROVAL_SECONDS = 600.0


def running(clients: int) -> int:
    """How many of a client's requests run at once."""
    return max(4, 32 // clients)
