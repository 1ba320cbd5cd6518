"""One handler per run kind. To add a kind, subclass `base.RunHandler` and list it in `registry`."""
