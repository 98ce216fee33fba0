/* __init__.py says what is measured. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <grkernel.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CALLS = 1000, ELEMENTS = 1000000, FLOATS = 16 << 20, BYTES = 4 * FLOATS };

typedef struct { int input, output; } peer;

static void require(bool holds) {
    if (!holds) abort();
}

static peer start(const char *command) {
    int input[2], output[2];
    require(!pipe2(input, O_CLOEXEC) && !pipe2(output, O_CLOEXEC));
    if (!fork()) {
        dup2(input[0], 0), dup2(output[1], 1);
        _exit(execl("/bin/sh", "sh", "-c", command, (char *)NULL));
    }
    close(input[0]), close(output[1]);
    return (peer){input[1], output[0]};
}

/* Prints the time since the last lap. */
static void lap(const char *name, int count) {
    static double last;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + time.tv_nsec / 1e9;
    if (name) printf("%s %g\n", name, (now - last) / count);
    last = now;
}

int main(void) {
    peer echo = start("exec cat"), sink = start("exec cat >/dev/null"), source = start("exec cat /dev/zero");
    static float data[FLOATS];
    char message[32] = {0};
    grk_session *cu;
    grk_object *put, *target, *elements, *bulk;
    grk_value item;
    require(!grk_open(&cu));
    require(!grk_buildkernel(cu, "__global__ void put(int* a, int i) { a[0] = i; }", NULL, NULL, &put));
    require(!grk_device_array(cu, "int", GRK_INDICES(1), 'C', &target));
    require(!grk_device_array(cu, "float", GRK_INDICES(ELEMENTS), 'C', &elements));
    require(!grk_device_array(cu, "float", GRK_INDICES(FLOATS), 'C', &bulk));
    for (int i = 0; i < FLOATS; i++) data[i] = 1;
    for (int round = 0; round < 5; round++) {
        lap(NULL, 1);
        for (int i = 0; i < CALLS; i++)
            require(write(echo.input, message, 32) == 32 && read(echo.output, message, 32) == 32);
        lap("round_trip", CALLS);
        for (int i = 0; i < CALLS; i++)
            require(!grk_launch(put, (grk_dim3){1}, (grk_dim3){1}, 0, GRK_VALUES(GRK(target), GRK(i))));
        lap("launch", CALLS);
        for (int i = 0; i < ELEMENTS; i++) require(!grk_store(elements, GRK_INDICES(i), GRK(i)));
        require(!grk_synchronize(cu));
        for (int i = 0; i < ELEMENTS; i++) require(!grk_load(elements, GRK_INDICES(i), &item) && item.real == i);
        lap("element", 2 * ELEMENTS);
        require(write(sink.input, data, BYTES) == BYTES);
        lap("pipe_in", 1);
        require(!grk_copy_from(bulk, GRK_FLOAT32, data, FLOATS));
        lap("copy_in", 1);
        for (ssize_t at = 0, size; at < BYTES; at += size)
            require((size = read(source.output, (char *)data + at, BYTES - at)) > 0);
        lap("pipe_out", 1);
        require(!grk_copy_to(bulk, GRK_FLOAT32, data, FLOATS));
        lap("copy_out", 1);
        require(data[FLOATS - 1] == 1 && !grk_load(target, GRK_INDICES(0), &item) && item.integer == CALLS - 1);
    }
    grk_close(cu);
    return 0;
}
