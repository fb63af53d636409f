"""Devices and hosts. No other folder calls `pmap`, or asks how many there are."""
