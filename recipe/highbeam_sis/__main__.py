import sys

from highbeam_sis.cli import run_builtin

# The built-in manager starts its workers this way, and only the built-in worker can read their jobs.
run_builtin(sys.argv[1:])
