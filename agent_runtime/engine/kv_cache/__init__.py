"""The paged KV cache: prefix sharing, offloading to RAM and disk, and pins."""
