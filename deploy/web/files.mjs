// A bundle's files, from a server or, under Node.js, from a folder.

const RUNTIME_SCRIPT = "ort.wasm.bundle.min.mjs";
const RUNTIME_BINARY = "ort-wasm-simd-threaded.wasm";
const FORMAT_VERSION = 1;

/** The bundle, or what it was given, can't be used. */
export class BundleError extends Error {}

async function readBytes(url) {
  try {
    if (url.protocol === "file:") return new Uint8Array(await (await import("node:fs/promises")).readFile(url));
    const response = await fetch(url, { cache: "no-cache" }); // or a new deploy meets the old one's files
    if (!response.ok) throw new Error(`status ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new BundleError(`${url} could not be read: ${error.message}`);
  }
}

/** Returns the manifest. `network` and `post` are its two stages: the model with its inputs, and the decoding. */
export async function readManifest(url) {
  const text = new TextDecoder().decode(await readBytes(url));
  let network, post;
  try {
    [network, post] = JSON.parse(text);
  } catch (error) {
    throw new BundleError(`${url} is cut or not a manifest: ${error.message}`);
  }
  if (!(network?.format_version <= FORMAT_VERSION)) {
    throw new BundleError(`${url} has the format ${network?.format_version}; use the infer.mjs that came with it`);
  }
  return { url, network, post };
}

/** Returns one of the bundle's files, checked: only by its size on an insecure page, which can't compute checksums. */
export async function readCheckedFile(manifest, role) {
  const entry = manifest.network.files[role];
  if (!entry) throw new BundleError(`the manifest lists no ${role} file`);
  const bytes = await readBytes(new URL(encodeURIComponent(entry.name), manifest.url));
  const digest = await globalThis.crypto?.subtle?.digest("SHA-256", bytes);
  const sha256 = digest && Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
  if (bytes.length !== entry.bytes || (sha256 && sha256 !== entry.sha256)) {
    throw new BundleError(`${entry.name} is cut or from another model: it doesn't have the manifest's checksum`);
  }
  return bytes;
}

/** Imports onnxruntime-web from beside the manifest, so that no other host is needed. */
export async function importRuntime(manifest) {
  const script = new URL(RUNTIME_SCRIPT, manifest.url);
  // Some servers don't know .mjs, and a browser takes a module only with JavaScript's type.
  const asJavaScript = async () => URL.createObjectURL(new Blob([await readBytes(script)], { type: "text/javascript" }));
  const runtime = await import(script.href).catch(async () => import(await asJavaScript()));
  runtime.env.wasm.wasmBinary ??= await readBytes(new URL(RUNTIME_BINARY, manifest.url));
  runtime.env.wasm.numThreads = 1; // more would need headers that a static server doesn't send
  runtime.env.logLevel = "error";
  return runtime;
}
