"""Turns the paths that a user attaches into text and media."""

from agent_runtime.attachments.attachment import Attachment
from agent_runtime.attachments.outlines import outline
from agent_runtime.attachments.read import read_attachment
from agent_runtime.attachments.walk import folder_files
from agent_runtime.messages import Document

__all__ = ["Attachment", "Document", "folder_files", "outline", "read_attachment"]
