/* A translation of ../scenario.py. */
#include <grkernel.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MANY = 300000 };

static grk_session *cu;
static char source[4096];
static const grk_dim3 ONE = {1};

static void check(grk_status status) {
    if (!status) return;
    printf("%s: %s\n", grk_status_name(status), grk_message(cu));
    grk_close(cu);
    exit(status == GRK_CONNECTION_ERROR ? 3 : 1);
}

static void refused(grk_status status) { printf("%s: %s\n", grk_status_name(status), grk_message(cu)); }

static void show(const char *label, const int64_t *values, size_t count) {
    printf("%s", label);
    for (size_t i = 0; i < count; i++) printf(" %" PRId64, values[i]);
    puts("");
}
#define SHOW(label, ...) show(label, GRK_INDICES(__VA_ARGS__))

static grk_object *array(const char *type, int64_t length) {
    grk_object *a;
    check(grk_device_array(cu, type, &length, 1, 'C', &a));
    return a;
}

static grk_object *kernel(const char *name, const char *parameters) {
    grk_object *k;
    check(grk_buildkernel(cu, source, name, parameters, &k));
    return k;
}

static int64_t at(grk_object *a, int64_t i) {
    grk_value item;
    check(grk_load(a, &i, 1, &item));
    return item.kind == GRK_REAL ? (int64_t)item.real : item.integer;
}

static void set(grk_object *a, int64_t i, int64_t item) { check(grk_store(a, &i, 1, GRK(item))); }

static grk_value get(grk_object *owner, const char *name) {
    grk_value member;
    check(grk_get(owner, name, &member));
    return member;
}

static void show_matrix(const char *label, grk_object *matrix, grk_object *number) {
    int64_t doubled[6];
    grk_value item;
    check(grk_store(matrix, GRK_INDICES(1, 0), GRK(100.5)));
    check(grk_launch(number, ONE, (grk_dim3){3, 2}, 0, GRK_VALUES(GRK(matrix), GRK(0.5))));
    for (int i = 0; i < 6; i++) {
        check(grk_load(matrix, GRK_INDICES(i / 3, i % 3), &item));
        doubled[i] = (int64_t)(2 * item.real);
    }
    show(label, doubled, 6);
}

static void conformance(void) {
    grk_value result;
    grk_object *inc = kernel("inc", "pointer, sint32"), *a = array("int", 100), *view, *other;
    int64_t sum = 0;
    for (int i = 0; i < grk_length(a); i++) set(a, i, i);
    check(grk_launch(inc, ONE, (grk_dim3){128}, 0, GRK_VALUES(GRK(a), GRK(100))));
    for (int i = 0; i < grk_length(a); i++) sum += at(a, i);
    SHOW("sum", sum);

    set(a, 0, -7);
    check(grk_launch(inc, ONE, (grk_dim3){128}, 0, GRK_VALUES(GRK(a), GRK(100))));
    set(a, 1, at(a, 0));
    check(grk_launch(inc, ONE, (grk_dim3){128}, 0, GRK_VALUES(GRK(a), GRK(100))));
    SHOW("launches", at(a, 0), at(a, 1), at(a, 2), get(inc, "launchCount").integer);

    check(grk_slice(a, 2, 9, 3, &view));
    set(view, 1, 500);
    set(a, 8, 800);
    SHOW("view", grk_length(view), at(view, 0), at(view, 1), at(view, 2), at(a, 5));

    grk_object *number = kernel("number", NULL);
    check(grk_eval(cu, "float[2][3]", &result));
    show_matrix("rows", result.object, number);
    check(grk_device_array(cu, "float", GRK_INDICES(2, 3), 'F', &other));
    show_matrix("columns", other, number);

    grk_object *wide = array("long", 2);
    set(wide, 0, INT64_MAX);
    check(grk_launch(kernel("add_wide", NULL), ONE, ONE, 0,
                     GRK_VALUES(GRK(wide), GRK(-9007199254740993), GRK(18446744073709551613u))));
    SHOW("wide", at(wide, 0), at(wide, 1));

    static int32_t data[MANY];
    grk_object *many = array("int", MANY);
    for (int i = 0; i < MANY; i++) data[i] = i;
    set(many, 5, 1);
    check(grk_copy_from(many, GRK_INT32, data, MANY));
    for (int i = 0; i < MANY; i += 4099) set(many, i, at(many, i) + 1);
    check(grk_invoke(inc, "over", GRK_VALUES(GRK(MANY)), &result));
    check(grk_call(result.object, GRK_VALUES(GRK(many), GRK(MANY)), NULL));
    grk_value_free(&result);
    set(many, MANY - 1, 0);
    check(grk_copy_to(many, GRK_INT32, data, MANY));
    sum = 0;
    for (int i = 0; i < MANY; i++) sum += data[i];
    SHOW("copies", at(many, 5), data[4099], data[MANY - 1], sum);

    grk_object *say = kernel("say", NULL);
    puts("host 1");
    check(grk_launch(say, ONE, ONE, 0, GRK_VALUES(GRK(2))));
    check(grk_synchronize(cu));
    puts("host 3");
    check(grk_bind(cu, "./host.so", "twice(n: sint32): sint32", &other));
    check(grk_call(other, GRK_VALUES(GRK(4)), &result));
    SHOW(", result", result.integer);

    check(grk_bindkernel(cu, "inc.cubin", "inc(a: inout pointer sint32, n: sint32)", NULL, &other));
    check(grk_launch(other, ONE, ONE, 0, GRK_VALUES(GRK(a), GRK(1))));
    check(grk_bindall(cu, "mine", "inc.cubin", "inc.nidl", &other));
    check(grk_launch(get(other, "inc").object, ONE, ONE, 0, GRK_VALUES(GRK(a), GRK(1))));
    SHOW("bound", at(a, 0));

    grk_object *alpha = array("float", 1), *x = array("float", 2), *y = array("float", 2);
    set(alpha, 0, 2), set(x, 0, 3), set(x, 1, 4), set(y, 1, 10);
    check(grk_invoke(get(grk_cu(cu), "BLAS").object, "cublasSaxpy",
                     GRK_VALUES(GRK(2), GRK(alpha), GRK(x), GRK(1), GRK(y), GRK(1)), NULL));
    SHOW("saxpy", at(y, 0), at(y, 1));

    check(grk_getdevice(cu, 0, &other));
    check(grk_invoke(grk_cu(cu), "getdevices", NULL, 0, &result));
    SHOW("devices", result.list.count > 0, get(other, "id").integer,
         get(get(other, "properties").object, "warpSize").integer);
    grk_value_free(&result);

    kernel("inc", "pointer, uint64");
    refused(grk_store(a, GRK_INDICES(3), GRK(2147483648)));
    refused(grk_store(a, GRK_INDICES(3), GRK(0.5)));
    refused(grk_store(x, GRK_INDICES(0), GRK(1e39)));
    SHOW("unchanged", at(a, 3), at(x, 0));
    puts(grk_status_name(grk_load(a, GRK_INDICES(100), &result)));
    refused(grk_launch(inc, ONE, (grk_dim3){2048}, 0, GRK_VALUES(GRK(a), GRK(100))));
    refused(grk_launch(number, ONE, ONE, 0, GRK_VALUES(GRK(a), GRK(0.5))));
    refused(grk_buildkernel(cu, source, "inc(a: pointer sint32", NULL, &other));
    refused(grk_buildkernel(cu, "__global__ void f() { é; }", NULL, NULL, &other));
    set(a, 0, 1);
    check(grk_free(a));
    refused(grk_store(view, GRK_INDICES(0), GRK(1)));
    grk_status status = grk_launch(inc, ONE, ONE, 0, GRK_VALUES(grk_none(), GRK(1)));
    puts(grk_status_name(status ? status : grk_synchronize(cu)));
}

static void start(void) { SHOW("started", grk_length(array("int", 3))); }

static void crash(void) {
    grk_object *function;
    check(grk_bind(cu, "./host.so", "crash(): void", &function));
    check(grk_call(function, NULL, 0, NULL));
}

static void on_interrupt(int number) {
    (void)number;
    grk_interrupt(cu);
}

static void spin(void) {
    grk_object *k = kernel("spin", NULL), *a = array("int", 2);
    signal(SIGINT, on_interrupt);
    check(grk_launch(k, ONE, ONE, 0, GRK_VALUES(GRK(a), GRK(0))));
    puts("spinning");
    if (grk_launch(k, ONE, ONE, 0, GRK_VALUES(GRK(a), GRK(1))) == GRK_INTERRUPTED) SHOW("interrupted", at(a, 1) != 0);
}

static void collect(void) {
    start();
    getchar();
    for (int i = 0; i < 32; i++) {
        grk_object *a = array("char", 64 << 20);
        set(a, 0, 1);
        grk_release(a);
    }
    check(grk_synchronize(cu));
    puts("collected");
    getchar();
}

int main(int count, char **words) {
    const struct { const char *name; void (*run)(void); } parts[] = {
        {"conformance", conformance}, {"start", start}, {"crash", crash}, {"spin", spin}, {"collect", collect},
    };
    FILE *file = fopen("kernels.cu", "r");
    if (count != 2 || !file || !fread(source, 1, sizeof source - 1, file)) return 2;
    fclose(file);
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(grk_open(&cu));
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (!strcmp(words[1], parts[i].name)) parts[i].run();
    grk_close(cu);
    return 0;
}
