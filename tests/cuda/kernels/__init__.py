"""Each kernel against a plain loop or its NumPy twin: on the stand-in, and on a GPU if there is one."""
