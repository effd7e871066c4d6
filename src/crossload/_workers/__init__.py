"""Worker processes, forked or fresh, behind the interfaces of multiprocessing.

parent                                         worker
Crew ── one Post for each logical worker ──▶   Host ── one Seat for each ── the job's target
  └─ Worker (child, link, black box, slabs)      └─ Channel, and a Reflection if it is fresh
"""
