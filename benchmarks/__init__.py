"""Speed, accuracy and memory against their targets. Run them with `python -m benchmarks`.

`suite` lists the benchmarks. Each is a function that takes a `Run`, in the module of its subject.
They share `run` (options and the table), `corpora` (inputs), `processes` (servers and peers),
`caller` (a spoken turn) and the Realtime client in `tests.harness`.
"""
