"""The time and the memory of `make figures`."""

import resource
import subprocess
import time

started = time.perf_counter()
subprocess.run(["make", "figures"], check=True)
megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 976.6
print(f"make figures: {time.perf_counter() - started:.0f} s, {megabytes:.0f} MB a rank")
