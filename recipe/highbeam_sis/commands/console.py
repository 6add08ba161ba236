import code
import contextlib

from highbeam_sis import core
from highbeam_sis.survey import find_job, load_graph


def console(configs: list[str], statements: list[str], script: bool) -> int:
    load_graph(configs)
    names = {name: getattr(core, name) for name in core.__all__} | {"find_job": find_job}
    for statement in statements:
        exec(statement, names)
    if not script:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (gives the prompt line editing)
        code.interact("Try find_job(NAME), tk.sis_graph.jobs() or tk.run(job).", local=names, exitmsg="")
    return 0
