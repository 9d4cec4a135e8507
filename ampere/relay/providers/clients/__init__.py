"""How a body reaches a provider: by plain HTTP, or through litellm."""
