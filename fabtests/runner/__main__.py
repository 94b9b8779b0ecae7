"""Builds what is missing and runs libfabric's own test suite on the provider.

The exit status is 0 if no test failed, 1 if one did, and 2 if the run could not start.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from . import SetupError, report
from .catalog import SETS, Skip, Test, read_skips, skip_for, tests_of
from .launch import launch
from .setup import Setup, build_preload, find_fabtests, find_host, find_providers, find_sshd, linked_libraries, shell
from .verdict import Result, judge

EPILOG = """sets:
  quick      upstream's unit, functional and short tests (the default)
  rxm        the same through tcp;ofi_rxm
  standard   upstream's longer runs of the short tests
  threaded   fi_rdm_bw_mt, which only a newer fabtests than 2.1 has
  multinode  fi_multinode and fi_multinode_coll on three processes
  ubertest   fi_ubertest with upstream's tcp/all.test
  verify     fi_ubertest with fabtests/verify.test

FABTESTS_PREFIX names an installed fabtests to use instead of building one.
FI_* variables reach both sides."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "fabtests/run", description=__doc__, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sets", nargs="*", metavar="SET", default=["quick"], help="see below")
    add("-k", "--match", metavar="REGEX", default="", help="run only the tests whose name matches")
    for side in ("server", "client"):
        add(f"--{side}", metavar="PROVIDER", default="rust", help="rust (default), c, or a directory with a build")
    add("--host", choices=("2.1", "2.6"), default="2.1", help="the libfabric that loads it (default: 2.1)")
    add("--asan", action="store_true", help="check every process with AddressSanitizer and LeakSanitizer")
    add("--encrypt", action="store_true", help="set FI_TCP_ENCRYPT=1 and a key on both sides")
    add("--unpatched", action="store_true", help="build fabtests without fabtests/patches/")
    add("--ssh", action="store_true", help="start each server through an sshd on loopback")
    add("-j", "--jobs", type=int, metavar="N", help="tests side by side (default: by set and processor count)")
    add("--timeout", type=int, metavar="SECONDS", default=120, help="for each test (default: 120)")
    add("--logs", type=Path, metavar="DIR", help="a new or empty directory (default: a new one in the cache)")
    add("--junit", type=Path, metavar="FILE", help="the JUnit XML report (default: junit.xml with the logs)")
    add("--list", action="store_true", help="print the tests' names and stop")
    args = parser.parse_intermixed_args()
    if unknown := set(args.sets) - set(SETS):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    if args.timeout < 1 or (args.jobs is not None and args.jobs < 1):
        parser.error("--jobs and --timeout must be at least 1")
    if args.asan and args.host != "2.1":
        parser.error("only libfabric 2.1 is built with AddressSanitizer")
    try:
        args.match = re.compile(args.match)
    except re.error as error:
        parser.error(f"--match: {error}")
    return args


def log_directory(chosen: Path | None) -> Path:
    if chosen:
        chosen.mkdir(parents=True, exist_ok=True)
        if any(chosen.iterdir()):
            raise SetupError(f"{chosen} is not empty")
        return chosen.resolve()
    parent = Path(os.environ["TCP_FI_CACHE"]) / "logs"
    parent.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("fabtests-%Y%m%d-%H%M%S-"), dir=parent))


def run_test(test: Test, setup: Setup, skip: Skip | None, logs: Path) -> Result:
    if skip and not skip.checked:
        return Result(test, "skipped", skip.reason)
    logs = logs / test.set / re.sub(r"[^\w.-]+", "_", test.name)
    start = time.monotonic()
    launch(test, setup, logs)
    result = judge(test, setup, skip, logs)
    result.seconds = time.monotonic() - start
    return result


def run_set(tests: list[Test], setup: Setup, jobs: int | None, logs: Path) -> Iterator[Result]:
    # A quick test mostly sleeps. The others poll on both sides, and crawl without a processor each.
    processors = len(os.sched_getaffinity(0))
    sleepy = all(test.set in ("quick", "rxm") for test in tests)
    pool = ThreadPoolExecutor(jobs or (processors + 1 if sleepy else max(processors // 2, 1)))
    skips = read_skips()
    try:
        futures = [pool.submit(run_test, test, setup, skip_for(test, setup, skips), logs) for test in tests]
        yield from (future.result() for future in as_completed(futures))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def main() -> int:
    args = parse_arguments()
    fabtests = find_fabtests(os.environ.get("FABTESTS_PREFIX"), args.asan, args.unpatched)
    sets = [[t for t in tests_of(fabtests, name) if args.match.search(t.name)] for name in dict.fromkeys(args.sets)]
    total = sum(map(len, sets))
    if not total:
        raise SetupError(f"no test matches {args.match.pattern}")
    if args.list:
        print("\n".join(f"{test.set}: {test.name}" for tests in sets for test in tests))
        return 0

    shell("need_namespaces")
    providers = find_providers({"server": args.server, "client": args.client}, args.asan)
    if args.host != "2.1":
        os.environ["LD_LIBRARY_PATH"] = f"{find_host(args.host)}/lib"
    if args.encrypt:
        os.environ |= {"FI_TCP_ENCRYPT": "1", "FI_TCP_AUTH_KEY_FILE": shell("test_key")}
    sshd = find_sshd() if args.ssh else None
    logs = log_directory(args.logs)
    results: list[Result] = []
    # LD_PRELOAD cannot name a path with a space, which the logs' may have.
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(fabtests, providers, build_preload(fabtests, args.asan, Path(scratch)), sshd, args.timeout)
        print(f"libfabric: {linked_libraries(fabtests)['libfabric']}")
        for side, provider in providers.items():
            print(f"{side}: {provider / 'libtcp_fi.so' if provider else 'the C provider'}", flush=True)
        for tests in sets:
            for result in run_set(tests, setup, args.jobs, logs):
                results.append(result)
                print(report.progress(result, len(results), total), flush=True)
                if result.problems:
                    print(report.failure(result), flush=True)
                elif result.logs and not args.logs:
                    shutil.rmtree(result.logs)
    junit = args.junit or logs / "junit.xml"
    report.write_junit(results, junit)
    print(f"report: {junit}\n{report.summary(results)}")
    return int(any(result.problems for result in results))


try:
    sys.exit(main())
except SetupError as failure:
    print(f"fabtests/run: {failure}", file=sys.stderr)
    sys.exit(2)
except KeyboardInterrupt:
    # Waiting for the workers would be waiting for their tests, which die with this process.
    os._exit(130)
