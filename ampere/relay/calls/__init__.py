"""One routed call: admission, retries, fallback, and the check that its reply is whole."""
