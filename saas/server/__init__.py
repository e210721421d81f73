"""The processes of a node: gunicorn's master, the web workers and the background worker."""
