/* y = 2 x + y. Build it with `cc -I ../../hosts/c saxpy.c ../../hosts/c/grkernel.c`. */
#include <grkernel.h>
#include <stdio.h>
#include <stdlib.h>

static const char SOURCE[] =
    "__global__ void saxpy(float a, const float* x, float* y, int n) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < n) y[i] += a * x[i];\n"
    "}\n";

static grk_session *cu;

static void check(grk_status status) {
    if (status == GRK_OK) return;
    fprintf(stderr, "%s: %s\n", grk_status_name(status), grk_message(cu));
    exit(1);
}

int main(void) {
    const int n = 1000;
    grk_object *saxpy, *x, *y;
    grk_value last;
    check(grk_open(&cu));
    check(grk_buildkernel(cu, SOURCE, NULL, NULL, &saxpy));
    check(grk_device_array(cu, "float", GRK_INDICES(n), 'C', &x));
    check(grk_device_array(cu, "float", GRK_INDICES(n), 'C', &y));
    for (int i = 0; i < n; i++) {
        check(grk_store(x, GRK_INDICES(i), GRK(i)));
        check(grk_store(y, GRK_INDICES(i), GRK(1)));
    }
    check(grk_launch(saxpy, (grk_dim3){.x = 4}, (grk_dim3){.x = 256}, 0,
                     GRK_VALUES(GRK(2), GRK(x), GRK(y), GRK(n))));
    check(grk_load(y, GRK_INDICES(999), &last));
    printf("y[999] = %g\n", last.real);
    grk_close(cu);
    return 0;
}
