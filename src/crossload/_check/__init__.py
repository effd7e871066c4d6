"""`crossload check`: run a stock script under other places' rules, and say what goes wrong.

Inside the script's processes, `probe` imposes the rules and writes what it sees to a `journal`:
    places, journal, probe, loaders, batches, pickling, state, hazards
Outside, `session` decides which rehearsals to run, and turns their journals into findings:
    workspace, confinement, rehearsal, compare, locate, findings, crashes, differences, advice,
    session, report, command
`portability` checks a single loader for the pytest plugin.
"""
