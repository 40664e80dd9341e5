"""What runs a notebook's Python cells. Only Jupyter's notebooks and magics need IPython."""

import ast
import os
import re
import sys
from base64 import b64encode
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from headrace.extending import Fail, Retry, Skip
from headrace.extras import importing
from headrace.kinds.scripts import runtime, spark
from headrace.kinds.scripts.notebook_cells import Cell
from headrace_model.errors import BadValue, HeadraceError

_SHELL_PIP = re.compile(r"^([ \t]*)! *pip3?(?= install\b)", re.MULTILINE)


class CellFailed(HeadraceError):
    pass


class Interpreter:
    def __init__(
        self, names: dict[str, Any], show: Callable[..., None] | None, pip: Callable[[str], None]
    ) -> None:
        """`show` keeps an output. A notebook that another one runs has none."""
        self._names = names
        self._keep = show or (lambda *_, **__: None)
        self._is_called = show is None
        self._pip = pip
        self._shell: Any = None

    def run(self, cell: Cell, file: Path) -> None:
        if cell.language == "ipython" or (file.suffix.lower() == ".ipynb" and not self._is_called):
            self._run_in_ipython(cell)
            return
        tree = ast.parse("\n" * (cell.line - 1) + cell.code, file)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, file, "exec", dont_inherit=True), self._names)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), file, "eval"), self._names)
            if value is not None:
                self._keep("display_data", data={"text/plain": repr(value)}, metadata={})

    def close(self) -> None:
        if self._shell:
            self._shell.restore_sys_module_state()
            if not self._is_called:
                self._shell.clear_instance()

    def _run_in_ipython(self, cell: Cell) -> None:
        self._shell = self._shell or self._new_shell()
        outcome = self._shell.run_cell(_SHELL_PIP.sub(r"\1%pip", cell.code), store_history=True)
        if (error := outcome.error_before_exec or outcome.error_in_exec) is None:
            return
        if isinstance(error, Skip | Fail | Retry | BadValue) or not isinstance(error, Exception):
            raise error
        error = spark.in_plain_words(error)
        raise CellFailed(f"{type(error).__name__}: {error} (at {cell.where})")

    def _new_shell(self) -> Any:
        with importing("notebook"):
            ipython = import_module("IPython.core.interactiveshell")
            config = import_module("traitlets.config").Config()
            show_richly = import_module("IPython.display").display
        config.HistoryManager.enabled = False
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
        # The process has one main shell, which is the calling notebook's.
        make = ipython.InteractiveShell if self._is_called else ipython.InteractiveShell.instance
        shell = make(config=config, user_ns=self._names, colors="nocolor")
        show_traceback = shell.showtraceback

        def show_unless_exiting(*args: Any, **kwargs: Any) -> None:
            if isinstance(sys.exception(), Exception):
                show_traceback(*args, **kwargs)

        def display(value: Any = None, *args: Any, **kwargs: Any) -> None:
            (runtime.display if spark.is_data_frame(value) else show_richly)(value, *args, **kwargs)

        shell.showtraceback = show_unless_exiting
        shell.enable_gui = lambda gui=None: None  # `%matplotlib inline` asks for it
        shell.display_formatter.active_types = shell.display_formatter.format_types
        shell.display_pub.publish = shell.displayhook.write_format_data = self._show
        shell.displayhook.write_output_prompt = lambda: None
        # Its own, like `!pip install`, would install into the runner's environment.
        shell.register_magic_function(self._pip, "line", "pip")
        self._names["display"] = display
        return shell

    def _show(self, data: dict[str, Any], metadata: Any = None, *_: Any, **__: Any) -> None:
        data = {k: b64encode(v).decode() if isinstance(v, bytes) else v for k, v in data.items()}
        self._keep("display_data", data=data, metadata=metadata or {})
