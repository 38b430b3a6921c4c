"""`creaturegym speed`: benchmarks of each interface against a peer, timed in the same run.

A peer is the implementation that an interface is compared with: another library, or another way to
do the same job.
"""
