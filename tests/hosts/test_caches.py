"""Random element accesses between launches, BLAS, copies and errors read what NumPy reads.

The arrays span several pages. `u`, `t` and `r` are views: `x[1::3]`, `x[3600:4600]` and `m[3]`.
Each program ends with a store that it never writes.
"""

import random
from collections import namedtuple

import numpy as np

from tests.hosts import languages

SOURCE = "__global__ void add(float* a, int n) { for (int i = 0; i < n; i++) a[i] += 1; }"

Spelling = namedtuple("Spelling", "program load store refuse launch saxpy copy_in copy_out")
SPELLINGS = {
    "node": Spelling(
        """const cu = require('grkernel').CU, add = cu.buildkernel('SOURCE')
        const [x, y] = [0, 0].map(() => cu.DeviceArray('float', 9000))
        const m = cu.DeviceArray('float', 70, 130, 'F'), one = cu.array([1], 'float')
        const u = x.subarray(1, 9000, 3), t = x.subarray(3600, 4600), r = m[3]
        const h = new Float32Array(1000)
        STEPS""",
        "console.log({a}[{nested}])",
        "{a}[{nested}] = {v}",
        "try {{ {a}[{nested}] = 1e39 }} catch {{ console.log(-1) }}",
        "add(1, 1)({a}, {n})",
        "cu.BLAS.cublasSaxpy(9000, one, x, 1, y, 1)",
        "t.copyFrom(h.fill({v}))",
        "t.copyTo(h); console.log(h[{i}])",
    ),
    "ruby": Spelling(
        """require "grkernel"; cu = GrKernel::CU; add = cu.buildkernel("SOURCE")
        x, y = Array.new(2) { cu.DeviceArray("float", 9000) }
        m = cu.DeviceArray("float", 70, 130, "F"); one = cu.array([1], "float")
        u = x[(1..).step(3)]; t = x[3600...4600]; r = m[3]
        STEPS""",
        "p {a}[{i}]",
        "{a}[{nested}] = {v}",
        "begin; {a}[{i}] = 1e39; rescue GrKernel::ArgumentError; p(-1); end",
        "add.call(1, 1).call({a}, {n})",
        "cu.BLAS.cublasSaxpy(9000, one, x, 1, y, 1)",
        "t.copyFrom([{v}] * 1000)",
        "p t.to_a[{i}]",
    ),
    "r": Spelling(
        """library(grkernel); add <- CU$buildkernel("SOURCE")
        x <- CU$DeviceArray("float", 9000); y <- CU$DeviceArray("float", 9000)
        m <- CU$DeviceArray("float", 70, 130, "F"); one <- as_device_array(1, "float")
        u <- device_view(x, seq(2, 9000, 3)); t <- device_view(x, 3601:4600)
        r <- device_view(m, 4, ); show <- function(value) cat(value, fill = TRUE)
        STEPS""",
        "show({a}[{from_one}])",
        "{a}[{from_one}] <- {v}",
        "tryCatch({a}[{from_one}] <- 1e39, grkernel_ArgumentError = function(error) show(-1))",
        "add(1, 1)({a}, {n})",
        "invisible(CU$BLAS$cublasSaxpy(9000, one, x, 1, y, 1))",
        "t$copyFrom(rep({v}, 1000))",
        "show(t[][{from_one}])",
    ),
    "java": Spelling(
        """import grkernel.*;
        class Caches { public static void main(String[] arguments) {
        var cu = GrKernel.start(); var add = cu.buildKernel("SOURCE"); var h = new float[1000];
        DeviceArray x = cu.deviceArray("float", 9000), y = cu.deviceArray("float", 9000),
            m = cu.deviceArray("float", "F", 70, 130), one = cu.array(new float[] {1}),
            u = x.slice(1, 9000, 3), t = x.slice(3600, 4600), r = m.row(3);
        STEPS }}""",
        "System.out.println({a}{row}.get({last}));",
        "{a}{row}.set({last}, {v});",
        "try {{ {a}{row}.set({last}, 1e39); }} "
        "catch (ArgumentException error) {{ System.out.println(-1); }}",
        "add.configure(1, 1).launch({a}, {n});",
        'cu.member("BLAS").invoke("cublasSaxpy", 9000, one, x, 1, y, 1);',
        "java.util.Arrays.fill(h, {v}); t.copyFrom(h);",
        "System.out.println(t.copyTo(h)[{i}]);",
    ),
    "c": Spelling(
        r"""#include <grkernel.h>
        #include <stdio.h>
        static grk_session *cu;
        static void ok(grk_status status) { if (status) puts(grk_message(cu)); }
        int main(void) {
        grk_object *add, *x, *y, *m, *one, *u, *t, *r; grk_value item, blas; float h[1000];
        ok(grk_open(&cu)); ok(grk_buildkernel(cu, "SOURCE", NULL, NULL, &add));
        ok(grk_device_array(cu, "float", GRK_INDICES(9000), 'C', &x));
        ok(grk_device_array(cu, "float", GRK_INDICES(9000), 'C', &y));
        ok(grk_device_array(cu, "float", GRK_INDICES(70, 130), 'F', &m));
        ok(grk_device_array(cu, "float", GRK_INDICES(1), 'C', &one));
        ok(grk_store(one, GRK_INDICES(0), GRK(1))); ok(grk_get(grk_cu(cu), "BLAS", &blas));
        ok(grk_slice(x, 1, 9000, 3, &u)); ok(grk_slice(x, 3600, 4600, 1, &t));
        ok(grk_load(m, GRK_INDICES(3), &item)); r = item.object;
        STEPS grk_close(cu); }""",
        r'ok(grk_load({a}, GRK_INDICES({i}), &item)); printf("%g\n", item.real);',
        "ok(grk_store({a}, GRK_INDICES({i}), GRK({v})));",
        'if (grk_store({a}, GRK_INDICES({i}), GRK(1e39))) {{ puts("-1"); }}',
        "ok(grk_launch(add, (grk_dim3){{1}}, (grk_dim3){{1}}, 0, GRK_VALUES(GRK({a}), GRK({n}))));",
        'ok(grk_invoke(blas.object, "cublasSaxpy", '
        "GRK_VALUES(GRK(9000), GRK(one), GRK(x), GRK(1), GRK(y), GRK(1)), NULL));",
        "for (int i = 0; i < 1000; i++) {{ h[i] = {v}; }} "
        "ok(grk_copy_from(t, GRK_FLOAT32, h, 1000));",
        r'ok(grk_copy_to(t, GRK_FLOAT32, h, 1000)); printf("%g\n", h[{i}]);',
    ),
    "rust": Spelling(
        """use grkernel::{args, Order, Runtime};
        fn main() -> grkernel::Result<()> {
        let cu = Runtime::start()?; let add = cu.buildkernel("SOURCE", None)?;
        let (x, y) = (cu.device_array::<f32>(&[9000])?, cu.device_array::<f32>(&[9000])?);
        let (m, one) = (cu.device_array_in::<f32>(&[70, 130], Order::F)?, cu.array(&[1f32])?);
        let (u, t, r) = (x.slice(1..9000, 3)?, x.slice(3600..4600, 1)?, m.row(3)?);
        let blas = cu.as_object().member("BLAS")?;
        let show = |array: &grkernel::DeviceArray<f32>, at: &[usize]| match *at {
            [i, j] => println!("{}", array.get([i, j]).unwrap()),
            _ => println!("{}", array.get(at[0]).unwrap()),
        };
        STEPS Ok(()) }""",
        "show(&{a}, &[{i}]);",
        "{a}.set([{i}], {v})?;",
        'if {a}.set([{i}], 1e39).is_err() {{ println!("-1") }}',
        "add.launcher(1, 1).launch(args![&{a}, {n}])?;",
        'blas.invoke("cublasSaxpy", args![9000, &one, &x, 1, &y, 1])?;',
        "t.copy_from(&[{v}.0; 1000])?;",
        'println!("{{}}", t.to_vec()?[{i}]);',
    ),
}
# Some of these are the same element, and some lie on either side of a page's end.
PLACES = {
    "x": [(1,), (3600,), (4093,), (4096,), (4599,), (8998,)],
    "y": [(1,), (4096,), (8998,)],
    "u": [(0,), (1364,), (1365,), (2999,)],
    "t": [(0,), (493,), (496,), (999,)],
    "m": [(3, 0), (3, 58), (3, 59), (69, 129)],
    "r": [(0,), (58,), (59,)],
}
WEIGHTS = {"load": 24, "store": 14} | dict.fromkeys(Spelling._fields[3:], 1)


def steps_and_results(spelling):
    x, y = np.zeros((2, 9000))
    m = np.zeros((70, 130), order="F")
    arrays = {"x": x, "y": y, "u": x[1::3], "t": x[3600:4600], "m": m, "r": m[3]}
    rng, steps, results = random.Random(8), [], []
    for kind in [*rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=300), "store"]:
        name = rng.choice({"launch": "xytm", "copy_in": "t", "copy_out": "t"}.get(kind, "xyutmr"))
        array, place, value = arrays[name], rng.choice(PLACES[name]), rng.randrange(1000)
        match kind:
            case "load" | "copy_out":
                results.append(array[place])
            case "store":
                array[place] = value
            case "refuse":
                results.append(-1)
            case "launch":
                array += 1
            case "saxpy":
                y += x
            case "copy_in":
                array[:] = value
        indices = {
            "i": ", ".join(map(str, place)),
            "nested": "][".join(map(str, place)),
            "from_one": ", ".join(str(index + 1) for index in place),
            "row": "".join(f".row({index})" for index in place[:-1]),
            "last": place[-1],
        }
        steps.append(getattr(spelling, kind).format(a=name, v=value, n=array.size, **indices))
    return steps, results


def test_random_steps(language, program, run, tmp_path):
    spelling = SPELLINGS[language]
    steps, expected = steps_and_results(spelling)
    source = tmp_path / f"caches{languages.load(language).SUFFIX}"
    source.write_text(spelling.program.replace("SOURCE", SOURCE).replace("STEPS", "\n".join(steps)))
    result = run(program(language, source))
    assert (result.stderr, result.returncode) == ("", 0)
    assert [float(line) for line in result.stdout.splitlines()] == expected
