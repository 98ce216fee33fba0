#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

int twice(int n) {
    printf("function %d", n); /* No newline: it stays in C's buffer. */
    return 2 * n;
}

void crash(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    raise(SIGSEGV);
}

void flood(int lines) {
    for (int i = 0; i < lines; i++) printf("%d\n", i);
}

void stick(void) {
    puts("stuck");
    for (;;) pause();
}
