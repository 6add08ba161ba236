from highbeam_sis.cli import main
from highbeam_sis.provider import use_builtin

# The built-in manager starts its workers this way, and only the built-in worker can read their jobs.
use_builtin()
main()
