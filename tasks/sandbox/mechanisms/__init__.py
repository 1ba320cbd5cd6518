"""The programs that enforce a policy. A new one implements `base.Mechanism`, and is listed in `registry`."""
