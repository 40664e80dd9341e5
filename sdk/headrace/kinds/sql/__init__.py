"""The SQL `task` and `sensor`. `lexer` reads a script, `statements` splits it, `parameters` binds
its values, and `run_script` sends it through one of the `sessions`.
"""
