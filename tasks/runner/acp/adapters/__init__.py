"""Vendor-specific deviations from ACP. To add a vendor, subclass `base.AgentAdapter` and list it in `registry`."""
