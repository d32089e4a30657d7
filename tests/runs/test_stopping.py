import subprocess
import sys

STUCK = """
import ctypes, signal, time
from harness_jax.runs import stopping

stopping._GRACE_SECONDS = 1
with stopping.gracefully(stopping.stop, signal.SIGTERM):
    stopping.before_exit(lambda: time.sleep(600))
    stopping.before_exit(lambda: print("flushed", flush=True))
    print("ready", flush=True)
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):  # Like a compilation, the second does not return for a signal.
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
"""


def test_sigterm_flushes_and_exits_though_the_main_thread_and_a_flush_are_stuck():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STUCK], **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.terminate()
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (1, "flushed\n") and "Stopped by SIGTERM" in stderr


FORKS = """
import multiprocessing, signal, threading, time
from harness_jax.runs import stopping

def work():
    with stopping.gracefully(stopping.stop, signal.SIGTERM):
        stopping.before_exit(lambda: print("flushed"))
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM
        print("done")

work()
threading.Thread(target=work).start()
"""


def test_ending_a_forked_child_does_not_end_the_command_in_any_thread():
    finished = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (0, "done\nflushed\n" * 2), finished.stderr
