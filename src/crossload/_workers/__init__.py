"""A job's numbered workers, on however many processes fit: their order, replay and turns.

parent                                                 child
WorkerGroup ── a TaskHistory for each worker ──▶  ChildRunner ── a Worker for each ── the target
  └─ a WorkerProcess for each process               └─ its Channel, and a StateReceiver if fresh
"""
