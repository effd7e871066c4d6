"""Carry objects to another process as fork would have left them.

A *parcel* takes a job to fresh workers, once. A *message* takes a task or a batch to a peer that
is already running. Both use one pickler and one registry of reducers.
"""

from . import callables, classes, files, maps, native, processes, runtime

__all__ = ["callables", "classes", "files", "maps", "native", "processes", "runtime"]
