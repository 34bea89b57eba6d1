"""Threads, files and other plumbing."""
