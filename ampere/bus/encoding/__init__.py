"""Events to stored records and back."""
