/* grkernel for C and C++: build or bind CUDA kernels and launch them, on a GPU or on the CPU.
 *
 * Compile grkernel.c, which is C11, into your program. A function that can fail returns a status,
 * and grk_message then says why; a NULL session or object is a GRK_ARGUMENT_ERROR with no message.
 * One thread at a time may use a session and its objects. */
#ifndef GRKERNEL_H
#define GRKERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct grk_session grk_session; /* a running runtime */
typedef struct grk_object grk_object;   /* one of its arrays, kernels, functions, devices... */

typedef enum grk_status {
    GRK_OK,
    GRK_SIGNATURE_ERROR,
    GRK_COMPILE_ERROR,
    GRK_ARGUMENT_ERROR,
    GRK_LAUNCH_ERROR,
    GRK_KERNEL_FAULT,
    GRK_UNSUPPORTED_ERROR,
    GRK_DEVICE_ERROR,
    GRK_INDEX_ERROR,
    GRK_INTERRUPTED,
    GRK_CONNECTION_ERROR, /* The runtime did not start, or has ended. Close the session. */
    GRK_OTHER_ERROR
} grk_status;

/* The element types of the program's own arrays. */
typedef enum grk_type {
    GRK_INT8, GRK_INT16, GRK_INT32, GRK_INT64,
    GRK_UINT8, GRK_UINT16, GRK_UINT32, GRK_UINT64,
    GRK_FLOAT32, GRK_FLOAT64, GRK_BOOL8
} grk_type;

/* Which member of a grk_value is in use. */
typedef enum grk_kind {
    GRK_NONE,
    GRK_BOOL,       /* boolean */
    GRK_INT,        /* integer */
    GRK_UINT,       /* natural; in results, only above INT64_MAX */
    GRK_REAL,       /* real */
    GRK_COMPLEX,    /* parts */
    GRK_TEXT,       /* text */
    GRK_PATH,       /* text: names a source file */
    GRK_OBJECT,     /* object */
    GRK_LIST,       /* list */
    GRK_MAP,        /* list: a key, a value, a key... */
    GRK_KEYWORDS,   /* as GRK_MAP; last among arguments */
    GRK_HOST,       /* host: the program's own array, which the call may write */
    GRK_CONST_HOST  /* host: one that it may not */
} grk_kind;

/* An argument, which is only borrowed, or a result, which grk_value_free frees. */
typedef struct grk_value grk_value;
typedef struct grk_items { const grk_value *items; size_t count; } grk_items;
typedef struct grk_host_array { void *data; size_t count; grk_type type; } grk_host_array;
struct grk_value {
    grk_kind kind;
    union {
        bool boolean;
        int64_t integer;
        uint64_t natural;
        double real;
        double parts[2];
        const char *text;
        grk_object *object;
        grk_items list;
        grk_host_array host;
    };
};

/* A grid or a block. A y or z that is left 0 counts as 1. */
typedef struct grk_dim3 { int64_t x, y, z; } grk_dim3;

/* Sessions. grk_open gives one even when it fails, for grk_message. grk_close frees its objects. */
grk_status grk_open(grk_session **session);
void grk_close(grk_session *session);
const char *grk_message(const grk_session *session); /* of the latest failure */
const char *grk_status_name(grk_status status);      /* such as "LaunchError" */
/* Stops the running call. It may be called from a signal handler or another thread. */
void grk_interrupt(grk_session *session);
/* Takes what kernels and functions print, and warnings, in place of stdout and stderr. */
typedef void grk_printer(void *context, bool is_warning, const char *bytes, size_t size);
void grk_set_printer(grk_session *session, grk_printer *printer, void *context);

/* The CU namespace and its main functions. `name` and `parameters` may be NULL, as may `result`. */
grk_object *grk_cu(grk_session *session);
grk_status grk_eval(grk_session *session, const char *expression, grk_value *result);
grk_status grk_buildkernel(grk_session *session, const char *source, const char *name,
                           const char *parameters, grk_object **kernel);
grk_status grk_bindkernel(grk_session *session, const char *file, const char *name,
                          const char *parameters, grk_object **kernel);
grk_status grk_bind(grk_session *session, const char *library, const char *signature,
                    grk_object **function);
grk_status grk_bindall(grk_session *session, const char *name, const char *file,
                       const char *nidl_file, grk_object **members);
grk_status grk_getdevice(grk_session *session, int id, grk_object **device);
grk_status grk_synchronize(grk_session *session);
grk_status grk_launch(grk_object *kernel, grk_dim3 grid, grk_dim3 block, size_t shared_bytes,
                      const grk_value *arguments, size_t count);

/* Arrays. `order` is 'C' or 'F'. With fewer indices than dimensions, a load gives a view. */
grk_status grk_device_array(grk_session *session, const char *type, const int64_t *shape,
                            size_t dimensions, char order, grk_object **array);
size_t grk_dimensions(const grk_object *array); /* 0 for any other object */
const int64_t *grk_shape(const grk_object *array);
int64_t grk_length(const grk_object *array); /* the first extent */
grk_status grk_load(grk_object *array, const int64_t *indices, size_t count, grk_value *element);
grk_status grk_store(grk_object *array, const int64_t *indices, size_t count, grk_value element);
grk_status grk_slice(grk_object *array, int64_t start, int64_t stop, int64_t step, grk_object **view);
grk_status grk_copy_from(grk_object *array, grk_type type, const void *data, size_t count);
grk_status grk_copy_to(grk_object *array, grk_type type, void *data, size_t count);
grk_status grk_free(grk_object *array); /* the memory, now; the object still needs grk_release */

/* Any member of any object, by its name in Python. */
grk_status grk_get(grk_object *object, const char *name, grk_value *result);
grk_status grk_call(grk_object *function, const grk_value *arguments, size_t count, grk_value *result);
grk_status grk_invoke(grk_object *object, const char *name, const grk_value *arguments, size_t count,
                      grk_value *result);
/* "text", "length", "enter", or another of the protocol's operations. */
grk_status grk_operate(grk_session *session, const char *name, const grk_value *operands,
                       size_t count, grk_value *result);
void grk_release(grk_object *object);  /* An array's memory goes with its last view. */
void grk_value_free(grk_value *value); /* It releases the objects in it too. */

/* Arguments. A NULL text or object is GRK_NONE. */
grk_value grk_none(void);
grk_value grk_bool(bool boolean);
grk_value grk_int(int64_t integer);
grk_value grk_uint(uint64_t natural);
grk_value grk_real(double real);
grk_value grk_text(const char *text);
grk_value grk_ref(grk_object *object);
grk_value grk_list(const grk_value *items, size_t count);
grk_value grk_keywords(const grk_value *names_and_values, size_t count);
grk_value grk_host(grk_type type, void *data, size_t count);
grk_value grk_const_host(grk_type type, const void *data, size_t count);

#ifdef __cplusplus
}
#else
/* GRK(x) is the value for a number, a text or an object. The others stand for a pointer and a count:
 *     grk_launch(kernel, grid, block, 0, GRK_VALUES(GRK(array), GRK(100)));
 *     grk_store(matrix, GRK_INDICES(i, j), GRK(0.5)); */
#define GRK(x) _Generic((x), bool: grk_bool, unsigned long: grk_uint, unsigned long long: grk_uint, \
    float: grk_real, double: grk_real, long double: grk_real, char *: grk_text, \
    const char *: grk_text, grk_object *: grk_ref, default: grk_int)(x)
#define GRK_VALUES(...) \
    (const grk_value[]){__VA_ARGS__}, sizeof((grk_value[]){__VA_ARGS__}) / sizeof(grk_value)
#define GRK_INDICES(...) \
    (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#endif

#endif
