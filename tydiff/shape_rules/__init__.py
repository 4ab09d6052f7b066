"""One pure function for each op: from the operands' shapes to the result's, or an error that names the fix.

The run time and the mypy plugin both call them. So a rule touches a dim only through arithmetic, `show` and the
functions of `dims.py`, whose tests say no where the answer isn't known. It never takes `int(dim)`.
"""
