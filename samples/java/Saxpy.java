// y = 2 x + y. Run it with `java -cp grkernel.jar Saxpy.java`.
import grkernel.DeviceArray;
import grkernel.GrKernel;
import grkernel.Kernel;
import java.util.Arrays;

public class Saxpy {
    public static void main(String[] arguments) {
        try (GrKernel cu = GrKernel.start()) {
            Kernel saxpy = cu.buildKernel("""
                __global__ void saxpy(float a, const float* x, float* y, int n) {
                    int i = blockIdx.x * blockDim.x + threadIdx.x;
                    if (i < n) y[i] += a * x[i];
                }""");

            int n = 1000;
            DeviceArray x = cu.deviceArray("float", n);
            for (int i = 0; i < n; i++) x.set(i, i);
            float[] ones = new float[n];
            Arrays.fill(ones, 1);
            DeviceArray y = cu.array(ones);

            saxpy.configure(4, 256).launch(2, x, y, n);
            System.out.println("y[999] = " + Math.round(y.getFloat(999)));
        }
    }
}
