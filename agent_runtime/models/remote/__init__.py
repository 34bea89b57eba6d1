"""A model behind an OpenAI-compatible server: vLLM, SGLang, llama-server, Ollama or another."""
