// Unpack what report/packing.py packed.

export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

// Not through a Blob or a Response: those wait for another task, and printing does not wait for that.
async function inflate(text) {
  const { readable, writable } = new DecompressionStream("deflate");
  const [writer, reader, pieces] = [writable.getWriter(), readable.getReader(), []];
  writer.write(fromBase64(text));
  writer.close();
  for (let piece; (piece = (await reader.read()).value); ) pieces.push(piece);
  const bytes = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((start, piece) => (bytes.set(piece, start), start + piece.length), 0);
  return bytes;
}

export async function unpack(text, count) {
  const bytes = await inflate(text);
  if (bytes.length === count) return bytes;
  const values = new Uint32Array(count);
  for (let start = 0, shift = 0; start < bytes.length; start += count, shift += 8) {
    for (let i = 0; i < count; i++) values[i] |= bytes[start + i] << shift;
  }
  return values;
}

export async function unpackSteps(text, count) {
  const [steps, values] = [await unpack(text, count), new Uint32Array(count)];
  for (let i = 0, value = 0; i < count; i++) values[i] = value += steps[i] % 2 ? -(steps[i] + 1) / 2 : steps[i] / 2;
  return values;
}

export const unpackJson = async (text) => JSON.parse(new TextDecoder().decode(await inflate(text)));
