"""`System`, for its clocks: grCUDA's programs time themselves with those."""

import time


class System:
    nanoTime = staticmethod(time.perf_counter_ns)

    @staticmethod
    def currentTimeMillis() -> int:
        return time.time_ns() // 1_000_000
