// Writes strokes as grey PNG files, or TIFF files for stacks, in a ZIP archive. A canvas could not write
// 16 bits or a very large image, and some browsers add noise to its pixels against fingerprinting.

const utf8 = (text) => new TextEncoder().encode(text);
const joined = async (parts) => new Uint8Array(await new Blob(parts).arrayBuffer());
const deflated = (bytes) => new Response(new Blob([bytes]).stream().pipeThrough(new CompressionStream("deflate"))).blob();

// Each field is [number of bytes, value].
const littleEndian = (...fields) => Uint8Array.from(fields.flatMap(([n, value]) => Array.from({ length: n }, (_, i) => value >>> (8 * i))));
const bigEndian = (...fields) => littleEndian(...fields.reverse()).reverse();

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});
function crc32(bytes) {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  return ~crc;
}

// A map's classes as their `numbers`, big-endian, with `gap` zeros before each row.
function samples({ values, width, height }, numbers, nBytes, gap) {
  const bytes = new Uint8Array(height * (gap + nBytes * width));
  for (let y = 0, i = 0, end = -1; y < height; y++) {
    end += gap;
    for (let x = 0; x < width; x++, i++) {
      end += nBytes;
      if (!values[i]) continue;
      bytes[end] = numbers[values[i] - 1];
      if (nBytes === 2) bytes[end - 1] = numbers[values[i] - 1] >> 8;
    }
  }
  return bytes;
}

async function png(grid, numbers, nBytes) {
  const chunk = async (type, ...data) => {
    const body = await joined([type, ...data]);
    return new Blob([bigEndian([4, body.length - 4]), body, bigEndian([4, crc32(body)])]);
  };
  return joined([
    Uint8Array.of(137, 80, 78, 71, 13, 10, 26, 10),
    await chunk("IHDR", bigEndian([4, grid.width], [4, grid.height], [1, 8 * nBytes], [4, 0])),
    await chunk("IDAT", await deflated(samples(grid, numbers, nBytes, 1))),
    await chunk("IEND"),
  ]);
}

// A page for each of `strips`, which are deflated samples.
function tiff(strips, [width, height], nBytes) {
  const description = utf8(`${JSON.stringify({ shape: [strips.length, height, width], axes: "ZYX" })}\0`);
  const [ASCII, SHORT, LONG] = [2, 3, 4], parts = [];
  let offset = 8;
  const append = (data) => {
    const start = offset, length = data.size ?? data.length;
    parts.push(data, new Uint8Array(length % 2));
    offset += length + (length % 2);
    return start;
  };
  const text = append(description), starts = strips.map(append), first = offset;
  strips.forEach((strip, z) => {
    const tags = [
      [256, LONG, width], [257, LONG, height], [258, SHORT, 8 * nBytes], [259, SHORT, 8], [262, SHORT, 1],
      ...(z ? [] : [[270, ASCII, text, description.length]]),
      [273, LONG, starts[z]], [278, LONG, height], [279, LONG, strip.size],
    ];
    const fields = tags.flatMap(([tag, type, value, count = 1]) => [[2, tag], [2, type], [4, count], [4, type === SHORT ? value << 16 : value]]);
    append(bigEndian([2, tags.length], ...fields, [4, z + 1 < strips.length ? offset + 6 + 12 * tags.length : 0]));
  });
  return joined(["MM", bigEndian([2, 42], [4, first]), ...parts]);
}

// `files` maps names to bytes, which are stored as they are.
function zip(files) {
  const now = new Date(), [bodies, directory] = [[], []], UTF8_NAMES = 0x800;
  const time = (now.getHours() << 11) | (now.getMinutes() << 5) | (now.getSeconds() >> 1);
  const date = ((now.getFullYear() - 1980) << 9) | ((now.getMonth() + 1) << 5) | now.getDate();
  let offset = 0;
  for (const [path, bytes] of files) {
    const name = utf8(path), { length } = bytes;
    const facts = [[2, 20], [2, UTF8_NAMES], [2, 0], [2, time], [2, date], [4, crc32(bytes)], [4, length], [4, length], [2, name.length], [2, 0]];
    bodies.push(littleEndian([4, 0x04034b50], ...facts), name, bytes);
    // Made on Unix, as a plain file: unzip would otherwise read the name in a DOS code page.
    directory.push(littleEndian([4, 0x02014b50], [2, 0x314], ...facts, [2, 0], [4, 0], [4, 0o100644 << 16], [4, offset]), name);
    offset += 30 + name.length + length;
  }
  const size = sum(directory.map(({ length }) => length));
  const end = littleEndian([4, 0x06054b50], [4, 0], [2, files.size], [2, files.size], [4, size], [4, offset], [2, 0]);
  return new Blob([...bodies, ...directory, end], { type: "application/zip" });
}

// The archive of some sheets, with the legend, and what it holds of each.
async function archiveOf(chosen) {
  const { legend, numbers } = palette.forFiles();
  const nBytes = Math.max(...numbers) < 64 ? 1 : 2; // higher greys in 8 bits would be read as anti-aliased paint
  const files = new Map([["strokes/legend.json", utf8(legend)]]), stacks = new Map(), saves = [];
  for (const sheet of chosen) {
    const { stem, slice, depth, size } = sheet.image, grid = sheet.gridOver(await sheet.earlier());
    saves.push(sheet.saveOf(grid));
    if (!depth) {
      files.set(`strokes/${stem}.png`, await png(grid, numbers, nBytes));
      continue;
    }
    if (!stacks.has(stem)) stacks.set(stem, { size, strips: Array(depth).fill(await deflated(new Uint8Array(nBytes * grid.values.length))) });
    stacks.get(stem).strips[slice] = await deflated(samples(grid, numbers, nBytes, 0));
  }
  for (const [stem, { strips, size }] of stacks) files.set(`strokes/${stem}.tif`, await tiff(strips, size, nBytes));
  return [zip(files), saves];
}
