"""Runs turns on other machines.

A turn is one Temporal activity, which the service starts (`dispatch`) and a worker runs (`worker`, `worker_session`).
While it runs, the worker calls methods of the service (`service_session`) through activities of their own (`rpc`).
"""
