"""The worlds for the final measurement. Do not read them, or their failures, while tuning."""
