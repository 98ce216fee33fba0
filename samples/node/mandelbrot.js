// Serves the Mandelbrot set on this machine only. Click the picture to zoom in.
// `grkernel run mandelbrot.js [PORT]`
const http = require('node:http')
const { CU: cu } = require('grkernel')

const [WIDTH, HEIGHT] = [960, 640]

const mandelbrot = cu.buildkernel(`
__global__ void mandelbrot(uchar4* pixels, int width, int height, double x, double y, double span) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= height) return;
    double cx = x + (column - width / 2) * span / width, cy = y + (row - height / 2) * span / width;
    double zx = 0, zy = 0;
    int steps = 0;
    for (; steps < 256 && zx * zx + zy * zy <= 4; steps++) {
        double next = zx * zx - zy * zy + cx;
        zy = 2 * zx * zy + cy;
        zx = next;
    }
    int light = steps == 256 ? 0 : 16 * sqrtf(steps);
    pixels[row * width + column] = make_uchar4(light ? 64 + light * 3 / 4 : 0, light, light * light / 256, 0);
}`)
const pixels = cu.DeviceArray('uint8', 4 * WIDTH * HEIGHT)

/** A BMP file, whose rows run upwards and whose pixels are blue, green, red and a spare byte. */
function picture(x, y, span) {
  const file = Buffer.alloc(54 + pixels.length)
  file.write('BM')
  const fields = { 2: file.length, 10: 54, 14: 40, 18: WIDTH, 22: HEIGHT, 26: 1 | (32 << 16) }
  for (const [offset, value] of Object.entries(fields)) file.writeUInt32LE(value, Number(offset))
  mandelbrot.over([WIDTH, HEIGHT])(pixels, WIDTH, HEIGHT, x, y, span)
  pixels.copyTo(file.subarray(54))
  return file
}

const page = (x, y, span) => `<!doctype html><title>Mandelbrot</title>
<img src="/picture?x=${x}&amp;y=${y}&amp;span=${span}" alt="The Mandelbrot set" onclick="
  location.search = new URLSearchParams({
    x: ${x} + (event.offsetX - ${WIDTH / 2}) * ${span / WIDTH},
    y: ${y} - (event.offsetY - ${HEIGHT / 2}) * ${span / WIDTH},
    span: ${span / 4} })">`

const server = http.createServer((request, response) => {
  const [path, query] = request.url.split('?')
  const asked = new URLSearchParams(query)
  const view = Object.entries({ x: -0.6, y: 0, span: 3.6 }).map(([name, usual]) => Number(asked.get(name) ?? usual))
  const send = (status, type, body) => response.writeHead(status, { 'Content-Type': type }).end(body)
  if (!view.every(Number.isFinite)) send(400, 'text/plain', 'x, y and span must be numbers\n')
  else if (path === '/picture') send(200, 'image/bmp', picture(...view))
  else if (path === '/') send(200, 'text/html', page(...view))
  else send(404, 'text/plain', 'Not found\n')
})
server.listen(Number(process.argv[2] ?? 3000), '127.0.0.1', () => {
  console.log(`http://127.0.0.1:${server.address().port}/`)
})
