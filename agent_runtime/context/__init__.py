"""What a conversation holds, and the view of it that a prompt has room for."""
