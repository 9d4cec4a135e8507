"""What an event is, the built-in ones, and the messages and attachments that they carry."""
