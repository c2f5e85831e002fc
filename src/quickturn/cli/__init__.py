"""The `quickturn` command, and how it ends: never with a traceback for bad input or Ctrl-C."""

import gc
import os
import sys
from typing import NoReturn

from quickturn.runtime.errors import QuickturnError, naming_extras

_INTERRUPTED = 130
_SHOW_CURSOR = "\x1b[?25h"


def main() -> None:
    """Run the command line."""
    try:
        from quickturn.cli.commands import app  # here, because Ctrl-C can come during an import

        with naming_extras():
            app(prog_name="quickturn")
    except QuickturnError as error:
        print(" ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        _leave_now()
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:  # what Typer makes of Ctrl-C
            _leave_now()
        raise
    finally:
        gc.freeze()  # or Python would spend 0.1 s collecting what the exit frees anyway


def _leave_now() -> NoReturn:
    """Exit at once, where Python would wait for a download's thread. The cache survives it."""
    if sys.stderr.isatty():
        print(_SHOW_CURSOR, file=sys.stderr)  # a progress bar hides it
    sys.stdout.flush()
    os._exit(_INTERRUPTED)
