// Makes a pipeline of each WGSL file with Tint, on no device. Arguments: Dawn's folder, then the files.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [dawn, ...files] = process.argv.slice(2);
const { create } = await import(pathToFileURL(`${dawn}/index.js`));
const gpu = create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const { maxComputeWorkgroupStorageSize } = adapter.limits;
const device = await adapter.requestDevice({ requiredLimits: { maxComputeWorkgroupStorageSize } });

let failures = 0;
for (const file of files) {
    device.pushErrorScope("validation");
    const module = device.createShaderModule({ code: readFileSync(file, "utf8") });
    device.createComputePipeline({ layout: "auto", compute: { module, entryPoint: "main" } });
    const error = await device.popErrorScope();
    if (error) {
        failures++;
        console.log(`${file}: ${error.message}`);
    }
}
console.log(`${files.length - failures} compiled, ${failures} failed`);
process.exit(failures ? 1 : 0);
