"""The implementations of `runtime.contract.device`."""
