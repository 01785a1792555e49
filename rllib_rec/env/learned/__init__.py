"""A user model fitted to the sessions of a log."""
