"""Traffic that mpi4py's own tests lack: large, deep and contended. For any number of ranks from 2.

Usage: load.py [messages] [unexpected] [one-sided] [threads] [death] [calm]
"""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
WORD = 8
WORDS_PER_MIB = (1 << 20) // WORD

Words: TypeAlias = NDArray[np.int64]


def pattern(rank: int, serial: int, words: int) -> Words:
    return np.arange(words, dtype=np.int64) * 31 + (rank << 40) + (serial << 20)


def zeros(words: int) -> Words:
    return np.zeros(words, dtype=np.int64)


def check(what: str, got: Words, wanted: Words) -> None:
    if not np.array_equal(got, wanted):
        print(f"rank {RANK}: wrong data in {what}", file=sys.stderr, flush=True)
        WORLD.Abort(1)


def ring(comm: MPI.Intracomm = WORLD, serial: int = 0) -> None:
    for words in (0, *(3**power for power in range(14))):
        got = zeros(words)
        comm.Sendrecv(pattern(RANK, serial, words), NEXT, recvbuf=got, source=PREVIOUS)
        check("ring", got, pattern(PREVIOUS, serial, words))


def in_reverse(count: int, words: int) -> None:
    """Everything is sent before a barrier, and received after it in reverse."""
    sends = [WORLD.Isend(pattern(RANK, tag, words), NEXT, tag) for tag in range(count)]
    WORLD.Barrier()
    for tag in reversed(range(count)):
        got = zeros(words)
        WORLD.Recv(got, PREVIOUS, tag)
        check("unexpected", got, pattern(PREVIOUS, tag, words))
    MPI.Request.Waitall(sends)


def collectives() -> None:
    words = WORDS_PER_MIB // 4
    got = zeros(SIZE * words)
    WORLD.Alltoall(np.concatenate([pattern(RANK, to, words) for to in range(SIZE)]), got)
    check("alltoall", got, np.concatenate([pattern(by, RANK, words) for by in range(SIZE)]))
    WORLD.Allreduce(pattern(RANK, 0, got.size), got)
    check("allreduce", got, np.sum([pattern(by, 0, got.size) for by in range(SIZE)], axis=0))


def window(memory: Words, comm: MPI.Intracomm = WORLD) -> MPI.Win:
    # Without this hint MPICH emulates atomics with messages, whatever the provider offers.
    info = MPI.Info.Create({"accumulate_ops": "same_op"})
    win = MPI.Win.Create(memory, WORD, info, comm)
    info.Free()
    win.Lock_all()
    return win


def close(win: MPI.Win) -> None:
    win.Unlock_all()
    win.Free()


def put_and_get(comm: MPI.Intracomm = WORLD) -> None:
    """After a flush, a third party must see the data."""
    memory = zeros(4 * WORDS_PER_MIB)
    win = window(memory, comm)
    for serial, words in enumerate((1, 16, 1000, memory.size, memory.size)):
        data, got = pattern(RANK, serial, words), zeros(words)
        win.Put(data, NEXT)
        win.Flush(NEXT)
        comm.Barrier()
        win.Get(got, PREVIOUS)
        win.Flush(PREVIOUS)
        check("put and get", got, pattern((PREVIOUS - 1) % SIZE, serial, words))
        comm.Barrier()
    close(win)


def atomics(rounds: int = 200) -> None:
    """All ranks race for tickets and slots on rank 0, and add to a vector there."""
    memory = zeros(1 + 2 * rounds)
    win = window(memory)
    one, zero, mine = np.ones(1, np.int64), zeros(1), np.full(1, RANK + 1, np.int64)
    tickets, found, vector = zeros(rounds), zeros(rounds), pattern(0, 1, rounds)
    for turn in range(rounds):
        win.Fetch_and_op(one, tickets[turn : turn + 1], 0)
        win.Compare_and_swap(mine, zero, found[turn : turn + 1], 0, 1 + turn)
        if turn % 20 == 0:
            win.Accumulate(vector, 0, 1 + rounds)
            win.Flush(0)
    close(win)
    check("tickets", np.sort(np.concatenate(WORLD.allgather(tickets))), np.arange(SIZE * rounds))
    winners = WORLD.allreduce((found == 0) * (RANK + 1))
    check("one winner", WORLD.allreduce((found == 0) * 1), np.ones(rounds, np.int64))
    if RANK == 0:
        check("slots", memory[1 : 1 + rounds], winners)
        check("sums", memory[1 + rounds :], vector * SIZE * (rounds // 20))


def messages() -> None:
    ring()
    collectives()


def unexpected() -> None:
    in_reverse(2000, 4)
    in_reverse(20, WORDS_PER_MIB)


def one_sided() -> None:
    put_and_get()
    atomics()


def threads(count: int = 4) -> None:
    """Each thread has a communicator of its own, which is what MPICH gives a VCI to."""

    def work(comm: MPI.Intracomm, serial: int) -> None:
        ring(comm, serial)
        put_and_get(comm)

    comms = [WORLD.Dup() for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, comms, range(count)))
    for comm in comms:
        comm.Free()


def death() -> None:
    """Rank 1 dies after a pause, while rank 0 waits for it."""
    WORLD.Barrier()
    if RANK == 1:
        time.sleep(3)
        os.kill(os.getpid(), signal.SIGKILL)
    WORLD.Recv(zeros(1), 1, 42)


def calm() -> None:
    """Has the resets stopped. Nobody can confirm a last message whose receiver closes during one."""
    Path("over").touch()
    while not Path("calm").exists():
        time.sleep(0.01)


if __name__ == "__main__":
    parts = {
        "messages": messages,
        "unexpected": unexpected,
        "one-sided": one_sided,
        "threads": threads,
        "death": death,
        "calm": calm,
    }
    for part in sys.argv[1:]:
        parts[part]()
    WORLD.Barrier()
    if RANK == 0:
        print(f"verified on {SIZE} ranks")
