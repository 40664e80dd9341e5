"""Running SQL scripts. `tokens` reads one, `statements` splits it, `binding` turns its values
into parameters, and `running` sends it through one of the `sessions`.
"""
