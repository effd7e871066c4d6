"""On PYTHONPATH under `crossload run`, so that each interpreter which it starts installs crossload.

Any `sitecustomize` that this one hides runs first, as it would have.
"""

import os
import sys


def _run_hidden_module() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _install() -> None:
    try:
        import crossload._install
    except ImportError:
        # A helper in some other Python is none of our business. The command itself is.
        if os.environ.get("CROSSLOAD_COMMAND_PID") == str(os.getpid()):
            message = "crossload: %s runs without crossload, which is not installed for it\n"
            sys.stderr.write(message % sys.executable)
    else:
        crossload._install.start(is_pristine=True)


try:
    _run_hidden_module()
finally:
    _install()
