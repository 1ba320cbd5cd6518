"""Where processes run. An executor implements `base.Executor`, and is passed to the `Runner`."""
