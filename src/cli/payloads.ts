import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { readJson } from "../admin/typed.js";
import { misuse } from "./errors.js";

const LINES_RULE = "With --lines, each line is one whole payload, with no array around them.";

/** From an argument, a file or stdin. `fileHint` follows the error for a file that is not JSON. */
export async function readPayloads(
  given: string | undefined,
  { file, lines }: { file?: string; lines?: true },
  fileHint: string,
): Promise<unknown[]> {
  if (given !== undefined && file !== undefined)
    throw misuse("Give a payload or --file, not both.");
  const source = given === "-" ? given : file;
  const text = source === undefined ? given : await readText(source);

  if (text === undefined && lines) throw misuse("--lines needs --file, or - for stdin.");
  if (text === undefined) return [undefined];
  if (lines) return parseLines(text);
  const hint = source
    ? fileHint
    : `Quote it for the shell, as in '{"orderId": 42}' or '"some text"'.`;
  return [parsePayload("The payload", text, hint)];
}

/** The text of a file, or of stdin for "-". */
async function readText(file: string): Promise<string> {
  const bytes = await (file === "-" ? buffer(process.stdin) : readFile(file)).catch((error) => {
    throw misuse(`Could not read the payload: ${error.message}`);
  });
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw misuse(`${file === "-" ? "The input" : file} is not UTF-8. Save it as UTF-8.`);
  }
}

/** One payload for each line that is not blank. */
export function parseLines(text: string): unknown[] {
  return text
    .split(/\r\n?|\n/)
    .flatMap((line, index) =>
      line.trim() ? [parsePayload(`Line ${index + 1}`, line, LINES_RULE)] : [],
    );
}

export function parsePayload(what: string, text: string, hint: string): unknown {
  if (text.trim() === "") throw misuse(`${what} is empty.`);
  const hints = hint ? [hint] : [];
  return readJson(what, text, (reason, rules) =>
    rules ? misuse(reason, rules, ...hints) : misuse(reason),
  );
}
