"""The laptop's side of a cluster that `ray up` started.

It reaches the head by SSH alone: Ray's Jobs API and MLflow through tunnels, files by rsync. The
sweep's driver is a Ray job on the head, so nothing on the laptop is needed once it has started.
"""
