"""Code that revisions share. Like a revision, it never changes after its release."""
