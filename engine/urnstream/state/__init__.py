"""`DirichletState` and its key table. Outside the kernels, only this knows a record's layout."""
