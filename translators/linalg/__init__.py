"""Matrix products, norms, decompositions and solvers."""
