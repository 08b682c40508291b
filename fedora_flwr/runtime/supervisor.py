"""Runs a command, and kills its whole process tree once it or the launcher has exited.

Usage: python supervisor.py TEMPORARY_DIRECTORY GRACE_SECONDS COMMAND...

Standard input is a pipe from the launcher. It closes however the launcher ends, `kill -9`
included. The supervisor leads a session of its own, so orphans can still be found by session id.
TEMPORARY_DIRECTORY, unless empty, is removed for a launcher that can no longer do so.
"""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil


def list_descendants() -> list[psutil.Process]:
    descendants = set(psutil.Process().children(recursive=True))
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == os.getpid() != process.pid:
                descendants |= {process, *process.children(recursive=True)}
    return [process for process in descendants if _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def main(temporary_directory: str, grace_s: str, *command: str) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    stop_event = threading.Event()

    def signal_after(wait: Callable[[], object]) -> None:
        wait()
        stop_event.set()

    for wait in (child.wait, lambda: os.read(sys.stdin.fileno(), 1)):
        threading.Thread(target=signal_after, args=[wait], daemon=True).start()
    stop_event.wait()
    launcher_has_exited = child.returncode is None
    if float(grace_s):
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(float(grace_s))
    # Every file of a run is written atomically, so SIGKILL loses nothing.
    while processes := list_descendants():
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
    child.wait()
    if temporary_directory and launcher_has_exited:
        shutil.rmtree(temporary_directory, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
