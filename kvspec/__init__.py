"""An executable specification of LLM token scheduling and KV-cache allocation."""
