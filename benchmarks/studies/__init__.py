"""`creaturegym reproduce`: each paper's experiments, as tables and figures."""

# Each is a module with a function `reproduce(output_directory, quick, workers, agents) -> Report`.
STUDIES = ("being0", "glow", "gaits", "lean", "brain", "nmap")
