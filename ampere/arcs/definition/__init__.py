"""What an arc declares: its roles and steps, in Python or YAML."""
