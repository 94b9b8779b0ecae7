"""Usage: poisson.py EDGE. Times PETSc's conjugate gradients on a 3-D Poisson problem of EDGE³ points."""

import sys
import time
from statistics import median

import numpy as np
from petsc4py import PETSc

SECONDS = 1.0
TOLERANCE = 1e-10
LARGEST_ERROR = 1e-6


def laplacian(edge: int) -> "PETSc.Mat":
    """The seven-point stencil with zero boundaries. Each rank has a slab of the cube."""
    matrix = PETSc.Mat().createAIJ(edge**3, nnz=(7, 3))
    for row in range(*matrix.getOwnershipRange()):
        neighbours = [
            row + step * stride
            for stride in (1, edge, edge**2)
            for step in (-1, 1)
            if 0 <= row // stride % edge + step < edge
        ]
        matrix.setValues(row, [row, *neighbours], [6.0] + [-1.0] * len(neighbours))
    matrix.assemble()
    return matrix


def main() -> None:
    matrix = laplacian(int(sys.argv[1]))
    exact, right = matrix.createVecs()
    exact.array[:] = np.random.default_rng(PETSc.COMM_WORLD.rank).random(exact.getLocalSize())
    matrix.mult(exact, right)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=TOLERANCE)

    solution = exact.duplicate()
    # The ranks agree on when to stop through the greatest entry of this vector.
    spent = PETSc.Vec().createMPI((1, None))
    times: list[float] = []
    while spent.max()[1] < SECONDS or len(times) < 4:
        start = time.perf_counter()
        solver.solve(right, solution)
        times.append(time.perf_counter() - start)
        spent.array[0] = sum(times)
        solution.axpy(-1, exact)
        error = solution.norm(PETSc.NormType.INFINITY)
        if solver.getConvergedReason() <= 0 or not error < LARGEST_ERROR:
            sys.exit(f"no solution: reason {solver.getConvergedReason()}, error {error}")
    # The first solve also connects and sets the solver up.
    PETSc.Sys.Print(f"solve {median(times[1:]) * 1e3}\niterations {solver.getIterationNumber()}")


if __name__ == "__main__":
    main()
