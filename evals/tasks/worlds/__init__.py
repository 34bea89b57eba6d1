"""The worlds to tune on. Their requests and labels are model-written."""
