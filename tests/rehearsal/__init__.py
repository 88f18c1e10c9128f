"""The rehearsal cloud: real SkyPilot against a stand-in for RunPod. See `__main__.py`."""
