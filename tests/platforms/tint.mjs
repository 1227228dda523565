// Makes a pipeline of each WGSL file with Tint, on no device. Arguments: Dawn's folder, then the files.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [dawn, ...files] = process.argv.slice(2);
const { create } = await import(pathToFileURL(`${dawn}/index.js`));
globalThis.gpu = create(["backend=null"]); // Dawn crashes once this is collected
const device = await (await gpu.requestAdapter()).requestDevice();

let failures = 0;
for (const file of files) {
    device.pushErrorScope("validation");
    // A loop's kernel has more threads where a device allows them, and the null device does not.
    const code = readFileSync(file, "utf8").replace(/(?<=@workgroup_size\()\d+/, (size) => Math.min(size, 256));
    const module = device.createShaderModule({ code });
    device.createComputePipeline({ layout: "auto", compute: { module, entryPoint: "main" } });
    const error = await device.popErrorScope();
    // The null device has only 16 KiB of workgroup memory and 8 buffers. By then Tint has accepted the shader.
    if (error && !/^The (total use of workgroup storage|number of storage buffers)/.test(error.message)) {
        failures++;
        console.log(`${file}: ${error.message}`);
    }
}
console.log(`${files.length - failures} compiled, ${failures} failed`);
process.exit(failures ? 1 : 0);
