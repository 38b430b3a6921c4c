"""All comparisons, in the order of the table's rows."""

from creaturegym.benchmarks.speed import being0, board, brain, fly, overheads, worm

COMPARISONS = [
    comparison
    for module in (being0, fly, brain, worm, overheads, board)
    for comparison in module.COMPARISONS
]
