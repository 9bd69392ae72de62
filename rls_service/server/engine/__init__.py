"""Requests in; replies, messages for subscribers and journal items out. No socket or file is touched."""
